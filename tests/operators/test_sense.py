import pickle

import numpy as np
import pytest
import sigpy.mri
import torch

from operators.base import inner
from operators.mri.coils import compression_matrix, mix_coils, whitening_matrix
from operators.mri.espirit import espirit
from operators.mri.fourier import crop_centre, to_image, to_kspace
from operators.mri.sense import Sense
from operators.prox import ShiftedNormalSolver


def noise(*shape):
    return torch.randn(*shape, dtype=torch.complex64)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(31, 33), (20, 27), (16, 16)])
@pytest.mark.parametrize("whole_lines", [True, False])
def test_sense_equals_sigpy(shape, whole_lines):
    maps, image, data = noise(2, 4, *shape), noise(2, *shape), noise(2, 4, *shape)
    mask = torch.randint(3, (1, shape[1]) if whole_lines else shape).float().sqrt()
    operator = Sense(maps, mask)
    for index in range(2):
        plain = sigpy.mri.linop.Sense(maps[index].numpy(), weights=mask.expand(shape).numpy() ** 2)
        for ours, theirs in (
            (operator(image), plain(image[index].numpy())),
            (operator.adjoint(data), plain.H(data[index].numpy())),
            (operator.normal(image), plain.H(plain(image[index].numpy()))),
        ):
            assert np.linalg.norm(ours[index].numpy() - theirs) < 1e-5 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("coils", "margin"), [(1, 0), (3, 0), (3, 2), (3, 5)])
def test_sense_and_its_prox_against_dense_matrices(coils, margin):
    shape = (7, 11 + 2 * margin)
    maps = noise(1, coils, *shape)
    operator = Sense(maps / maps.abs().square().sum(1).sqrt(), (torch.rand(11) < 0.5).float())
    operator = pickle.loads(pickle.dumps(operator))
    identity = torch.eye(shape[0] * shape[1], dtype=torch.complex64)
    matrix = operator(identity.view(-1, *shape)).flatten(1).T
    image, data = noise(1, *shape), noise(1, coils, 7, 11)
    assert float(inner(operator(image), data)) == pytest.approx(float(inner(image, operator.H(data))), abs=1e-4)
    torch.testing.assert_close(operator.normal(image).flatten(), matrix.mH @ matrix @ image.flatten())
    assert operator.norm_bound() >= float(torch.linalg.matrix_norm(matrix, 2)) - 1e-5
    exact = torch.linalg.solve(identity + 20 * matrix.mH @ matrix, image.flatten())
    solver = ShiftedNormalSolver(operator, 20.0, torch.zeros_like(image))
    for _ in range(30):
        refined = solver.refine(image)
    torch.testing.assert_close(refined.flatten(), exact, atol=1e-4, rtol=0)


def test_a_point_keeps_its_place_and_phase_on_an_odd_grid():
    rows, columns = np.indices((31, 33)) - np.array([15, 16])[:, None, None]
    image = to_image(torch.tensor(np.exp(0.7j - 2j * np.pi * (4 * rows / 31 - 9 * columns / 33))))
    assert complex(image[19, 7]) == pytest.approx(np.exp(0.7j) * np.sqrt(31 * 33))


def test_cropping_even_to_odd_starts_where_fastmri_does():
    assert crop_centre(torch.arange(8)[None], (1, 5)).tolist() == [[1, 2, 3, 4, 5]]


def test_whitening_drops_a_dead_coil():
    mixing = noise(4, 4) * torch.tensor([1, 1, 0, 1])[:, None]
    whitened = whitening_matrix(mixing @ mixing.mH) @ mixing
    torch.testing.assert_close(whitened @ whitened.mH, torch.eye(3, dtype=torch.complex64), atol=1e-4, rtol=0)


def test_compression_finds_the_rank():
    samples = noise(12, 3) @ noise(3, 500)
    matrix = compression_matrix(samples)
    assert len(matrix) == 3
    assert float(mix_coils(matrix, samples).norm()) == pytest.approx(float(samples.norm()), rel=1e-5)


@pytest.mark.parametrize("shape", [(64, 64), (61, 50)])
def test_espirit_finds_sigpys_birdcage_maps(shape):
    truth = torch.tensor(sigpy.mri.birdcage_maps((8, *shape)), dtype=torch.complex64)
    phantom = torch.tensor(sigpy.shepp_logan(shape), dtype=torch.complex64)
    rows, columns = (slice(size // 2 - 12, size // 2 + 12) for size in shape)
    maps, eigenvalues = espirit(to_kspace(truth * phantom)[:, rows, columns], shape)
    inside = phantom.abs() > 0.15
    assert (maps[0].conj() * truth).sum(0).abs()[inside].min() > 0.995
    assert eigenvalues[0][inside].min() > 0.9 > eigenvalues[1][inside].max()
