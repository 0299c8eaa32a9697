"""Blur, super-resolution and inpainting against SciPy and dense linear algebra."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from operators.restoration import Blur, Identity, Inpainting, SuperResolution, gaussian_kernel
from tests.recon.dense import as_matrix

SHAPE = (9, 15)
RANDOM = np.random.default_rng(0)
KNOWN = RANDOM.random(SHAPE) > 0.4
GAUSSIAN, LOPSIDED = gaussian_kernel(1.2).double(), torch.tensor(RANDOM.random((4, 5)) / 10)


def convolve(kernel):
    return lambda image: ndimage.convolve(image, kernel.numpy(), mode="reflect")


def coarsen(image):
    return 3 * image.reshape(3, 3, 5, 3).mean((1, 3))


#: The operator, the same in SciPy, and whether its prox has a closed form.
CASES = {
    "identity": (Identity(), lambda image: image, True),
    "inpainting": (Inpainting(torch.tensor(KNOWN)), lambda image: KNOWN * image, True),
    "gaussian blur": (Blur(GAUSSIAN, SHAPE), lambda image: ndimage.gaussian_filter(image, 1.2), True),
    "lopsided blur": (Blur(LOPSIDED, SHAPE), convolve(LOPSIDED), False),
    "block means": (SuperResolution(3), coarsen, True),
    "blurred block means": (SuperResolution(3, Blur(GAUSSIAN, SHAPE)), lambda x: coarsen(convolve(GAUSSIAN)(x)), True),
    "lopsided block means": (
        SuperResolution(3, Blur(LOPSIDED, SHAPE)),
        lambda x: coarsen(convolve(LOPSIDED)(x)),
        False,
    ),
}


@pytest.mark.parametrize(("operator", "reference", "closed"), CASES.values(), ids=CASES)
def test_operator_is_the_matrix_of_its_reference(operator, reference, closed):
    matrix, random = as_matrix(reference, SHAPE), np.random.default_rng(1)
    images = torch.tensor(random.standard_normal((2, *SHAPE)))
    data = torch.tensor(random.standard_normal(operator(images).shape))
    flat, normal = images.flatten(1).numpy(), matrix.T @ matrix
    np.testing.assert_allclose(operator(images).flatten(1), flat @ matrix.T, atol=1e-6)
    np.testing.assert_allclose(operator.adjoint(data).flatten(1), data.flatten(1).numpy() @ matrix, atol=1e-6)
    np.testing.assert_allclose(operator.normal(images).flatten(1), flat @ normal, atol=1e-6)
    assert 1 - 1e-6 <= operator.norm_bound() / np.linalg.norm(matrix, 2) < 1.5

    steps = torch.tensor([0.5, 40.0]).double()
    inverse = operator.normal_inverse(steps[:, None, None])
    assert (inverse is not None) == closed
    if closed:
        truth = [np.linalg.solve(np.eye(len(normal)) + float(t) * normal, x) for t, x in zip(steps, flat, strict=True)]
        np.testing.assert_allclose(inverse(images).flatten(1), truth, atol=1e-5)


def test_the_preconditioner_of_a_lopsided_blur_is_positive_definite_and_helps():
    operator = Blur(LOPSIDED, SHAPE)
    precondition = operator.preconditioner(torch.full((1, 1, 1), 40.0))
    matrix = as_matrix(lambda image: precondition(torch.tensor(image)[None]), SHAPE)
    system = as_matrix(lambda image: image + 40 * operator.normal(torch.tensor(image)[None])[0].numpy(), SHAPE)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-9)
    spectrum = np.linalg.eigvals(matrix @ system).real
    assert 0 < spectrum.max() / spectrum.min() < np.linalg.cond(system) / 3
