"""Solve a problem with a denoiser."""

import torch

from recon.data_terms.gaussian import Gaussian
from recon.denoisers.base import DenoiserLike
from recon.driver import Update, find_fixed_point
from recon.problem import Problem
from recon.result import Guarantee, SliceResult
from recon.strength import choose_strength


@torch.no_grad()
def solve(
    problem: Problem,
    denoiser: DenoiserLike,
    *,
    algorithm: str = "drs",
    data_term: str = "gaussian",
    strength: float = 1.0,
    max_iterations: int | None = None,
    tolerance: float | None = None,
) -> list[SliceResult]:
    from recon.denoisers.base import denoise

    data, chosen = Gaussian(problem), choose_strength(problem, strength)

    def apply(state, running):
        fitted = data.prox(state, chosen.step)
        image = 2 * fitted - state
        for index in running:
            image[index] = denoise(denoiser, image[index : index + 1], chosen.sigma[index : index + 1])[0]
        return Update.between(state, state + (image - fitted), image)

    empty = [index for index, start in enumerate(problem.start) if not start.any() and not problem.data[index].any()]
    traces = find_fixed_point(
        apply, problem.start, max_iterations or 24, 1e-3 if tolerance is None else tolerance, solved=empty
    )
    return [
        SliceResult(
            trace.image,
            trace.status,
            trace.residuals,
            Guarantee("measured" if trace.status == "converged" else "none", trace.failure or "residual"),
            float(sigma),
            float(step),
        )
        for trace, sigma, step in zip(traces, chosen.sigma, chosen.step, strict=True)
    ]
