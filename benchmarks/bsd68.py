"""Mean PSNR of denoisers on BSD68 with white Gaussian noise, and their CPU time."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.tables import print_table
from recon.denoisers.base import DenoiserLike, denoise
from recon.denoisers.registry import load_denoiser


def score(denoiser: DenoiserLike, paths: Sequence[Path], sigma: float = 25 / 255) -> dict[str, float]:
    """As in the literature, the noisy image is not clipped and the denoised one is."""
    generator, psnrs, seconds, pixels = torch.Generator().manual_seed(0), [], 0.0, 0
    for path in paths:
        clean = torch.from_numpy(np.asarray(Image.open(path).convert("L"), np.float32) / 255)[None]
        noisy = clean + sigma * torch.randn(clean.shape, generator=generator)
        started = time.process_time()
        denoised = denoise(denoiser, noisy, torch.tensor([sigma]))
        seconds, pixels = seconds + time.process_time() - started, pixels + clean.numel()
        psnrs.append(-10 * float((denoised.clamp(0, 1) - clean).square().mean().log10()))
    return {"PSNR (dB)": float(np.mean(psnrs)), "CPU seconds for 512 x 512": seconds / pixels * 512**2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the 68 PNG files")
    parser.add_argument("denoisers", nargs="*", default=["compact", "ridge", "tv", "wavelet", "fourier"])
    parser.add_argument("--sigma", type=float, default=25, help="on a scale of 0 to 255")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th image")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.png"))[:: arguments.every]
    rows = (
        {"Denoiser": Path(name).name} | score(load_denoiser(name), paths, arguments.sigma / 255)
        for name in arguments.denoisers
    )
    print_table(f"{len(paths)} images at sigma {arguments.sigma:g}", rows)


if __name__ == "__main__":
    main()
