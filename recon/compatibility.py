"""Which algorithms, data terms and denoisers go together. Importing this module does not import torch."""

from typing import Literal

AlgorithmName = Literal["drs", "admm", "pgd", "hqs", "red-gd", "red-pgd", "gd"]
DataTermName = Literal["gaussian", "poisson", "laplace", "constraint"]

#: The algorithms that take gradient steps on the data term, each with its nearest kin that takes its prox instead.
GRADIENT_ALGORITHMS = {"pgd": "drs", "red-gd": "red-pgd", "gd": "drs"}
#: The built-in denoisers that are a `SmoothPrior`.
SMOOTH_PRIORS = ("ridge", "fourier")


class CombinationError(ValueError):
    """The parts asked for do not go together. The message is written for the user."""


def check_combination(algorithm: str, data_term: str, *, smooth_prior: bool = True, has_counts: bool = True) -> None:
    """Raise CombinationError, naming what works instead. What is not known yet is left at its default."""
    if algorithm in GRADIENT_ALGORITHMS and data_term != "gaussian":
        raise CombinationError(
            f"algorithm {algorithm} needs a Lipschitz gradient, and the {data_term} data term is not smooth: "
            f"use algorithm {GRADIENT_ALGORITHMS[algorithm]}, or the gaussian data term"
        )
    if algorithm == "gd" and not smooth_prior:
        raise CombinationError(
            "algorithm gd needs a smooth explicit prior: "
            f"use denoiser {' or '.join(SMOOTH_PRIORS)}, or algorithm red-gd, which takes any denoiser"
        )
    if data_term == "poisson" and not has_counts:
        raise CombinationError(
            "the poisson data term needs photon counts, and these data hold none: use the gaussian data term"
        )
