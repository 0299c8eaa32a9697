"""With a convex prior, each algorithm must reach the point that an independent solver finds."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from operators.base import Diagonal
from recon.denoisers.fourier import QuadraticFourier
from recon.denoisers.total_variation import TotalVariation
from recon.denoisers.wavelet import WaveletSparsity
from recon.problem import PhotonCounts, Problem
from recon.solve import solve
from tests.recon.dense import PIXELS, SHAPE, Dense, as_matrix, blocks, dense_problem, distance, measure, strength

MATRIX, DATA = measure()
SIGMA, STEP = 0.06, 4.0
IDENTITY = np.eye(PIXELS)
_PERIODIC = as_matrix(lambda x: [np.roll(x, -1, 0) - x, np.roll(x, -1, 1) - x])
#: The Hessian of the prior whose prox is the Fourier denoiser.
HESSIAN = (SIGMA / QuadraticFourier().contrast) ** 2 * _PERIODIC.T @ _PERIODIC
PRECISE = {"method": "L-BFGS-B", "jac": True, "options": {"ftol": 0, "gtol": 1e-11, "maxiter": 5000}}


def reach(denoiser, problem=None, **settings):
    problem = problem or dense_problem(MATRIX, DATA)
    (result,) = solve(
        problem, denoiser, strength=strength(SIGMA, STEP), max_iterations=3000, tolerance=5e-7, **settings
    )
    assert result.status == "converged"
    return result.image.numpy()


def chambolle_pock(analysis, project):
    """Minimises |Ax - y|^2 / 2 + h(analysis x), where `project` is the prox of h's conjugate."""
    step = 0.99 / np.linalg.norm(analysis, 2)
    resolvent = np.linalg.inv(IDENTITY + 30 * step * MATRIX.T @ MATRIX)
    image, dual = np.zeros(PIXELS), np.zeros(len(analysis))
    for _ in range(5000):
        moved = resolvent @ (image + 30 * step * (MATRIX.T @ DATA - analysis.T @ dual))
        image, dual = moved, project(dual + step / 30 * analysis @ (2 * moved - image))
    return image


@pytest.mark.parametrize("anderson", [False, True])
@pytest.mark.parametrize("algorithm", ["drs", "admm", "pgd", "gd"])
def test_quadratic_prior_gives_the_solution_of_the_normal_equations(algorithm, anderson):
    truth = np.linalg.solve(MATRIX.T @ MATRIX + HESSIAN / STEP, MATRIX.T @ DATA)
    assert distance(reach(QuadraticFourier(), algorithm=algorithm, anderson=anderson), truth) < 1e-4


def test_total_variation_gives_the_primal_dual_solution():
    differences = as_matrix(lambda x: [np.diff(x, axis=0, append=x[-1:]), np.diff(x, axis=1, append=x[:, -1:])])
    weight = TotalVariation().weight * SIGMA / STEP
    truth = chambolle_pock(differences, lambda p: p / np.tile(np.maximum(1, np.hypot(*p.reshape(2, -1)) / weight), 2))
    for algorithm in ("drs", "admm", "pgd"):
        assert distance(reach(TotalVariation(), algorithm=algorithm), truth) < 1e-4


def test_wavelet_sparsity_gives_the_primal_dual_solution():
    def haar(size):  # means, an odd last sample, details
        even, odd = np.eye(size)[: size // 2 * 2 : 2], np.eye(size)[1::2]
        return np.vstack([(even + odd) / 2**0.5, np.eye(size)[size // 2 * 2 :], (even - odd) / 2**0.5])

    denoiser = WaveletSparsity(levels=1, wavelet="haar")
    weights = np.full(SHAPE, denoiser.weight * SIGMA / STEP)
    weights[:4, :4] = 0
    truth = chambolle_pock(np.kron(*map(haar, SHAPE)), lambda p: p.clip(-weights.ravel(), weights.ravel()))
    for algorithm in ("drs", "admm", "pgd"):
        assert distance(reach(denoiser, algorithm=algorithm), truth) < 1e-4


def test_half_quadratic_splitting_minimises_a_smoothed_data_term_instead():
    minimiser = np.linalg.solve(MATRIX.T @ MATRIX + HESSIAN / STEP, MATRIX.T @ DATA)
    envelope = MATRIX.T @ np.linalg.inv(np.eye(len(DATA)) + STEP * MATRIX @ MATRIX.T)
    found = reach(QuadraticFourier(), algorithm="hqs")
    assert distance(found, np.linalg.solve(envelope @ MATRIX + HESSIAN / STEP, envelope @ DATA)) < 1e-4
    assert distance(found, minimiser) > 1e-2


@pytest.mark.parametrize("algorithm", ["red-gd", "red-pgd"])
def test_red_balances_the_data_gradient_against_the_denoising_residual(algorithm):
    residual = IDENTITY - np.linalg.inv(IDENTITY + HESSIAN)
    truth = np.linalg.solve(MATRIX.T @ MATRIX + residual / STEP, MATRIX.T @ DATA)
    assert distance(reach(QuadraticFourier(), algorithm=algorithm), truth) < 1e-4


def masked_problem():
    """A diagonal operator, for which every prox has a closed form."""
    gains = np.random.default_rng(1).choice([0.0, 0.5, 1.0], SHAPE)
    data = torch.tensor(gains * (blocks() + 0.1 * np.random.default_rng(2).standard_normal(SHAPE)))[None]
    problem = Problem(Diagonal(torch.tensor(gains)), data, data, torch.tensor([0.05]).double(), 0.6)
    return problem, np.diag(gains.ravel())[gains.ravel() > 0], data.numpy().ravel()[gains.ravel() > 0]


PROBLEMS = pytest.mark.parametrize(
    ("problem", "matrix", "data"),
    [(dense_problem(MATRIX, DATA), MATRIX, DATA), masked_problem()],
    ids=["dense", "mask"],
)


@PROBLEMS
@pytest.mark.parametrize("algorithm", ["drs", "admm"])
def test_constraint_gives_the_smoothest_image_that_fits(algorithm, problem, matrix, data):
    system = np.block([[HESSIAN, matrix.T], [matrix, np.zeros((len(data),) * 2)]])
    truth = np.linalg.solve(system, np.concatenate([np.zeros(PIXELS), data]))[:PIXELS]
    assert distance(reach(QuadraticFourier(), problem, algorithm=algorithm, data_term="constraint"), truth) < 1e-4


@PROBLEMS
def test_laplace_gives_the_solution_of_the_quadratic_programme(problem, matrix, data):
    slope = np.concatenate([np.zeros(PIXELS), np.full(len(data), 2**0.5 * 0.05)])  # the unknowns are x, then |Ax - y|
    curvature = np.pad(HESSIAN / STEP, (0, len(data)))
    bounds = np.block([[matrix, np.eye(len(data))], [-matrix, np.eye(len(data))]])
    truth = minimize(
        lambda x: (x @ curvature @ x / 2 + slope @ x, curvature @ x + slope),
        np.ones(len(slope)),
        jac=True,
        constraints={
            "type": "ineq",
            "fun": lambda x: bounds @ x - np.concatenate([data, -data]),
            "jac": lambda _: bounds,
        },
        method="SLSQP",
        options={"ftol": 1e-15, "maxiter": 1000},
    ).x[:PIXELS]
    assert distance(reach(QuadraticFourier(), problem, data_term="laplace"), truth) < 1e-4


@pytest.mark.parametrize("transmission", [False, True])
def test_poisson_gives_the_most_probable_image(transmission):
    random = np.random.default_rng(3)
    rays = (random.random((70, PIXELS)) < 0.1) * (0.5 if transmission else 20.0)
    incident = np.where(np.arange(70) < 3, 0.0, 200.0)  # three rays are dead
    counts = random.poisson(incident * np.exp(-rays @ blocks().ravel()) if transmission else rays @ blocks().ravel())

    def objective(image):
        sums = rays @ image
        mean = incident * np.exp(-sums) if transmission else sums + 1e-12
        loss = mean + counts * sums if transmission else mean - counts * np.log(mean)
        slope = counts - mean if transmission else 1 - counts / mean
        pull = HESSIAN @ image / STEP
        return 0.05**2 * loss.sum() + image @ pull / 2, 0.05**2 * rays.T @ slope + pull

    truth = minimize(objective, np.full(PIXELS, 0.5), bounds=[(1e-3, None)] * PIXELS, **PRECISE).x
    photons = PhotonCounts(
        Dense(rays), torch.tensor(counts[None] * 1.0), torch.tensor(incident[None]) if transmission else None
    )
    problem = dense_problem(MATRIX, DATA, photons=photons)
    assert distance(reach(QuadraticFourier(), problem, data_term="poisson"), truth) < 1e-4
