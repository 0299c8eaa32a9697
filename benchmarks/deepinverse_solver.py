"""Times DeepInverse on one slice of a case's size, with our default network. It runs in DeepInverse's environment."""

import argparse
import time
from pathlib import Path

import deepinv
import h5py
import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from benchmarks.case import Case
from recon.denoisers.registry import load_denoiser

ALGORITHMS = {"drs": deepinv.optim.DRS, "pgd": deepinv.optim.PGD}
SIGMA = 0.02


class Network(deepinv.models.Denoiser):
    """Our network in our precision, on DeepInverse's layout: a complex image is two channels."""

    def __init__(self) -> None:
        super().__init__()
        self.network = load_denoiser("compact")

    def forward(self, image: Tensor, sigma: float) -> Tensor:
        if image.shape[1] == 1:
            return self.network(image, sigma)
        denoised = self.network(torch.complex(*image.split(1, 1)), sigma)
        return torch.cat([denoised.real, denoised.imag], 1)


def physics_of(case: Case, image: Tensor) -> tuple[LinearPhysics, Tensor]:
    """An operator of norm about 1 with the case's views, or its coils and lines, and the image in its layout."""
    with h5py.File(case.input) as file:
        if "kspace" not in file:
            angles = torch.tensor(file["exchange/theta"][:]).float()
            # On a CPU these two options make it about three times as fast as its defaults.
            options = {"parallel_computation": False, "adjoint_via_backprop": False}
            physics = deepinv.physics.Tomography(angles, image.shape[-1], circle=True, normalize=False, **options)
            # Its own normalisation is a slow power iteration, which is no part of what is compared.
            physics.normalize, physics.operator_norm = True, (len(angles) * image.shape[-1]) ** 0.5
            return physics, image
        coils, mask = file["kspace"].shape[1], torch.tensor(file["mask"][:]).expand(image.shape[-2:])
    maps = torch.randn(coils, *mask.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    physics = deepinv.physics.MultiCoilMRI(mask, maps / maps.norm(dim=0), img_size=mask.shape)
    return physics, torch.cat([image, torch.zeros_like(image)], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("algorithm", choices=ALGORITHMS)
    parser.add_argument("iterations", type=int)
    parser.add_argument("inner_steps", type=int, help="conjugate-gradient steps in each data prox")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    case = Case.load(arguments.case)
    physics, truth = physics_of(case, torch.tensor(case.truth[case.middle_slices()] / case.truth.max())[None])
    physics.max_iter, physics.tol, physics.implicit_backward_solver = arguments.inner_steps, 1e-12, False
    data, prior = physics.A(truth), deepinv.optim.PnP(Network())
    for iterations in (1, arguments.iterations):  # the first pass warms the caches
        solver = ALGORITHMS[arguments.algorithm](deepinv.optim.L2(), prior, sigma_denoiser=SIGMA, max_iter=iterations)
        start = time.perf_counter()
        image = solver(data, physics)
        seconds = time.perf_counter() - start
    if not image.isfinite().all():
        raise SystemExit("DeepInverse's iteration diverged")
    print(seconds)


if __name__ == "__main__":
    main()
