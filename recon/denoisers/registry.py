"""A denoiser from its name or its weights file."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from recon.denoisers.base import Denoiser
from recon.denoisers.catalogue import weights_file
from recon.denoisers.compact_denoiser import CompactDenoiser
from recon.denoisers.fourier import QuadraticFourier
from recon.denoisers.total_variation import TotalVariation
from recon.denoisers.wavelet import WaveletSparsity

_WITHOUT_WEIGHTS = {"tv": TotalVariation, "wavelet": WaveletSparsity, "fourier": QuadraticFourier}


def load_denoiser(name_or_file: str | Path, device: torch.device | str = "cpu", precise: bool = False) -> Denoiser:
    path = weights_file(name_or_file)
    denoiser = (
        _WITHOUT_WEIGHTS[str(name_or_file)]()
        if path is None
        else CompactDenoiser.shaped_like(weights := load_file(path))
    )
    if path is not None:
        denoiser.load_state_dict(weights)
    denoiser.to(device).eval().requires_grad_(False)
    if isinstance(denoiser, CompactDenoiser) and not precise:
        denoiser.use_fastest_precision()
    return denoiser
