"""The estimates of `certify`, against maps whose constants are known."""

import pytest
import torch

from recon.certify import certify
from recon.denoisers.registry import load_denoiser

IMAGES = torch.rand(2, 6, 6, generator=torch.Generator().manual_seed(0))
SIGMA = torch.tensor([0.1, 0.1])


def scaling(lowest, highest):
    gains = torch.full((6, 6), (lowest + highest) / 2)
    gains[0, 0], gains[3, 4] = lowest, highest
    return lambda images, sigma: gains * images


@pytest.mark.parametrize(("lowest", "highest", "theta"), [(0, 1, 0.5), (-0.6, 0.9, 0.8), (0.6, 0.9, 0.2)])
@pytest.mark.parametrize("differentiable", [True, False])
def test_symmetric_maps(lowest, highest, theta, differentiable):
    exact = scaling(lowest, highest)
    through_numpy = lambda images, sigma: torch.from_numpy(exact(images, sigma).numpy())  # noqa: E731
    found = certify(exact if differentiable else through_numpy, IMAGES, SIGMA, 40)
    assert found.differentiated == differentiable
    assert (found.lipschitz, found.residual, found.theta) == pytest.approx((highest, 1 - lowest, theta), abs=2e-3)
    assert found.reflection == pytest.approx(max(2 * highest - 1, 1 - 2 * lowest), abs=2e-3)


def test_an_expansion_is_not_averaged():
    assert certify(scaling(0, 1.1), IMAGES, SIGMA).theta is None


@pytest.mark.parametrize("images", [IMAGES, IMAGES * (1 + 1j)])
def test_a_nonlinear_unsymmetric_map_agrees_with_the_svd_of_its_jacobian(images):
    matrix = torch.randn(6, 6, generator=torch.Generator().manual_seed(1))

    def network(x, sigma):
        return x.tanh() @ matrix

    jacobians = (torch.func.jacrev(network)(image, None).reshape(36, 36) for image in IMAGES)
    expected = max(torch.linalg.matrix_norm(jacobian, 2) for jacobian in jacobians)
    assert 0.99 * expected < certify(network, images, SIGMA, 100).lipschitz <= 1.0001 * expected


@pytest.mark.parametrize("name", ["tv", "wavelet", "fourier", "ridge"])
def test_no_proved_denoiser_is_refuted(name):
    images = 0.5 + 0.3 * torch.rand(1, 16, 16, generator=torch.Generator().manual_seed(0))
    found = certify(load_denoiser(name), images, SIGMA[:1], 5)
    assert 0.8 < found.reflection < 1.005
