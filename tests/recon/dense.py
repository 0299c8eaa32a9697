"""Small problems given by dense matrices, whose answers NumPy and SciPy can find on their own."""

import numpy as np
import torch

from operators.base import LinearOperator
from recon.problem import Problem
from recon.strength import Strength

SHAPE = (7, 8)
PIXELS = SHAPE[0] * SHAPE[1]


class Dense(LinearOperator):
    def __init__(self, matrix, slack=1.0):
        self.matrix, self.slack = torch.as_tensor(matrix), slack

    def forward(self, image):
        return torch.stack([self.matrix @ one.flatten() for one in image])

    def adjoint(self, data):
        return torch.stack([(self.matrix.mH @ one).reshape(SHAPE) for one in data])

    def norm_bound(self):
        return self.slack * float(torch.linalg.matrix_norm(self.matrix, 2))


def blocks():
    image = np.full(SHAPE, 0.3)
    image[2:5, 1:5], image[4:, 5:] = 1.0, 0.6
    return image


def measure(rows=40, seed=0, noise=0.05):
    """A matrix of norm 1 and its noisy measurement of `blocks`."""
    random = np.random.default_rng(seed)
    matrix = random.standard_normal((rows, PIXELS))
    matrix /= np.linalg.norm(matrix, 2)
    return matrix, matrix @ blocks().ravel() + noise * random.standard_normal(rows)


def dense_problem(matrix, *measurements, noise=0.05, photons=None, slack=1.0):
    operator, data = Dense(matrix, slack), torch.tensor(np.stack(measurements))
    noises = torch.full((len(data),), noise, dtype=torch.float64)
    return Problem(operator, data, operator.adjoint(data), noises, min(1.0, len(matrix) / PIXELS), photons)


def strength(sigma, step):
    return Strength(*torch.tensor([[sigma], [step]], dtype=torch.float64))


def as_matrix(function, shape=SHAPE):
    """The matrix of a linear function of one image."""
    return np.stack([np.ravel(function(pixel.reshape(shape))) for pixel in np.eye(np.prod(shape))], 1)


def distance(image, truth):
    return np.linalg.norm(np.ravel(image) - np.ravel(truth)) / np.linalg.norm(truth)
