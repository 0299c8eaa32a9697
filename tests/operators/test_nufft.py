import pickle

import numpy as np
import pytest
import sigpy
import torch

from operators.base import inner
from operators.mri.noncartesian_sense import NonCartesianSense, WeightedSampling
from operators.mri.nufft import Nufft
from tests.pipelines.mri_files import complex_noise, direct_dft, error, radial, spiral

SHAPES = [(16, 16), (15, 17), (12, 21)]


def random(*shape, seed=0):
    return torch.tensor(complex_noise(shape, seed), dtype=torch.complex64)


def scattered(shape, count=300):
    return np.random.default_rng(count).uniform(-0.5, 0.5, (count, 2)) * shape


def sense(shape):
    """Two slices that differ in their coils and trajectories."""
    samplings = [WeightedSampling.of(Nufft(scattered(shape, count), shape)) for count in (300, 170)]
    return NonCartesianSense([random(2, *shape), random(3, *shape, seed=1)], samplings)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_transform_is_the_direct_dft_and_sigpys(shape):
    points, images, samples = scattered(shape), random(2, *shape), random(2, 300)
    nufft = Nufft(points, shape)
    assert error(nufft.forward(images).numpy(), direct_dft(images.numpy(), points)) < 3e-6
    assert error(nufft.forward(images).numpy(), sigpy.nufft(images.numpy(), points, oversamp=2, width=7)) < 1e-5
    theirs = sigpy.nufft_adjoint(samples.numpy(), points, images.shape, oversamp=2, width=7)
    assert error(nufft.adjoint(samples).numpy(), theirs) < 1e-5


@pytest.mark.parametrize("shape", SHAPES)
def test_sense_is_matched_with_its_adjoint_and_its_toeplitz_form(shape):
    operator = pickle.loads(pickle.dumps(sense(shape)))
    images, data = random(2, *shape, seed=2), random(2, 3, 300, seed=3)
    gap = inner(operator(images), data) - inner(images, operator.adjoint(data))
    assert gap.abs().max() < 1e-6 * operator(images).norm() * data.norm()
    assert error(operator.normal(images), operator.adjoint(operator(images))) < 1e-5


def test_the_norm_bound_is_above_the_dense_norm():
    shape = (8, 9)
    operator = sense(shape)
    basis = torch.eye(72, dtype=torch.complex64).view(72, 1, *shape).expand(-1, 2, -1, -1)
    dense = torch.stack([operator(images).flatten(1) for images in basis], -1)
    assert torch.linalg.matrix_norm(dense, 2).max() <= operator.norm_bound()


@pytest.mark.parametrize("points", [radial(32, 60), spiral(40, 8) * 0.8], ids=["radial", "spiral"])
def test_density_weights_add_up_to_the_area_that_was_covered(points):
    assert float(Nufft(points.reshape(-1, 2), (32, 32)).density_weights().sum()) == pytest.approx(np.pi * 16**2, 0.08)
