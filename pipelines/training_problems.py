"""Small random CT and MRI problems, for training the network through the iteration."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from operators.ct.coverage import field_of_view
from operators.ct.geometry import Geometry
from operators.ct.projector import CompiledProjector, make_projector
from operators.ct.weighting import spectral_density
from operators.mri.espirit import low_resolution_image
from operators.mri.fourier import crop_centre, root_sum_of_squares, to_image, to_kspace
from operators.mri.sense import Sense
from pipelines.ct.data import Sinograms
from pipelines.ct.noise import NoiseModel
from pipelines.ct.problem import CtCalibration, build_group
from recon.problem import Problem
from recon.training.iteration import Example, ThroughIteration
from recon.training.objectives import GaussianDenoising, Objective
from recon.training.patches import PatchSource, normal, smooth_field

_BATCH = 3
_CT_SIZE = 96
_MRI_ROWS = 48  # readout positions are independent problems, so a strip will do


def iteration_objective(images: PatchSource, synthetic: PatchSource, modality: Literal["ct", "mri"]) -> Objective:
    """Reconstruction through the iteration, with plain denoising so that the network stays good at that too."""
    terms: list[tuple[float, Objective]]
    if modality == "ct":
        plain = GaussianDenoising(images, synthetic, batch=8, synthetic_share=0.75)
        terms = [(1.0, ThroughIteration(_Scenes(images.favouring("CT"), synthetic).ct)), (1.5, plain)]
    else:
        plain = GaussianDenoising(images, synthetic, batch=3, size=48, complex_share=1.0)
        terms = [(1.0, ThroughIteration(_Scenes(images.favouring("MR"), synthetic).mri)), (0.2, plain)]

    def objective(model: nn.Module, rng: np.random.Generator) -> Tensor:
        return torch.stack([weight * term(model, rng) for weight, term in terms]).sum()

    return objective


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class _Scenes:
    images: PatchSource
    synthetic: PatchSource

    def ct(self, rng: np.random.Generator, device: torch.device) -> Example:
        """Sparse to dense views, clean to very noisy, projected on a grid twice as fine."""
        geometry = _random_geometry(rng)
        inside = torch.from_numpy(field_of_view(geometry))
        truth = torch.stack([self._ct_image(rng) for _ in range(_BATCH)]) * inside
        fine = replace(geometry, bins=2 * geometry.bins, image_shape=(2 * _CT_SIZE,) * 2)
        fine = replace(fine, bin_spacing=geometry.bin_spacing / 2, pixel_size=0.5)
        sums = CompiledProjector(fine)(functional.interpolate(truth[:, None], scale_factor=2, mode="bicubic")[:, 0])
        sums = sums.unflatten(2, (-1, 2)).mean(3)
        scale = rng.uniform(1, 6) / max(float(sums.max()), 1.0)
        lines = scale * sums
        ray_noise = _log_uniform(rng, 0.002, 0.16) * scale * float(spectral_density(geometry, np.array(0.25))) ** 0.5
        per_count = ray_noise**2 / float(((lines * lines).sum() / lines.sum().clamp_min(1e-6)).exp())
        lines += (per_count * lines.exp()).sqrt() * normal(lines.shape, rng)
        calibration = CtCalibration(scale, NoiseModel(0.0, per_count * rng.uniform(0.75, 1.4)))
        projector = make_projector(geometry, device, memory_budget=0)
        problem = build_group(Sinograms(lines.numpy()), geometry, calibration, device, projector).problem
        return Example(problem, truth.to(device), torch.ones_like(truth, device=device))

    def mri(self, rng: np.random.Generator, device: torch.device) -> Example:
        """Strips across a whole body, with random coils and masks, and maps that are slightly wrong."""
        width = 16 * int(rng.integers(7, 15))
        mask, centre = _random_lines(width, rng)
        coils = 1 if rng.random() < 0.06 else int(rng.integers(4, 11))
        image = torch.stack([self._mri_image(width, rng) for _ in range(_BATCH)])
        maps = torch.stack([_random_coils(coils, width, rng) for _ in range(_BATCH)])
        strip = slice(top := int(rng.integers(width // 8, width - width // 8 - _MRI_ROWS)), top + _MRI_ROWS)
        positions = [(torch.arange(width) - width // 2) / width] * 2
        low = low_resolution_image(crop_centre(to_kspace(image).roll((-1, -1), (-2, -1)), (31, centre | 1)), positions)
        truth, maps = (image * torch.exp(-1j * low.angle()))[:, strip], maps[..., strip, :]
        support = torch.stack([_support(plane.abs() / width, rng) for plane in low])[:, strip]
        noise = torch.tensor([_log_uniform(rng, 0.003, 0.05) for _ in range(_BATCH)])
        flaws = functional.interpolate(normal((_BATCH, 2 * coils, 8, 24), rng), truth.shape[1:], mode="bicubic")
        flaws = torch.complex(*flaws.chunk(2, 1)) * _log_uniform(rng, 0.002, 0.03) / coils**0.5
        data = Sense(maps + flaws, mask)(truth)
        data += mask * noise[:, None, None, None] * normal(data.shape, rng, complex_valued=True)
        operator = Sense((maps * support[:, None]).to(device), mask.to(device))
        data, noise = data.to(device), (noise * rng.uniform(0.8, 1.3)).to(device)
        problem = Problem(operator, data, operator.adjoint(data), noise, float(mask.mean()))
        return Example(problem, (truth * support).to(device), (0.3 + 0.7 * support).to(device))

    def _ct_image(self, rng: np.random.Generator) -> Tensor:
        kind = rng.random()
        if kind < 0.14:  # a manufactured part: a few even materials
            levels = int(rng.choice([1, 1, 2, 3]))
            field = smooth_field(4 * _CT_SIZE, int(rng.integers(3, 9)), rng) + rng.uniform(0, 1)
            image = functional.avg_pool2d((field.clamp(0, 1) * levels).ceil()[None] / levels, 4)[0]
            image = (image + rng.exponential(0.05)) * (0.55 + 0.04 * smooth_field(_CT_SIZE, 3, rng))
        elif kind < 0.24:
            image = self.synthetic.draw(_CT_SIZE, rng, 1.3)
        else:
            image = _with_spots(self.images.draw(_CT_SIZE, rng, 2.0), 8, rng)
        rows, columns = _grid(_CT_SIZE)
        radius = torch.hypot(rows / rng.uniform(0.75, 1), columns / rng.uniform(0.85, 1))
        outline = ((0.98 - radius) * _CT_SIZE / rng.uniform(2, 8)).clamp(0, 1)
        image = image.clamp_min(0) * outline * rng.uniform(0.8, 1.2)
        # Synthetic scenes, unlike scanned ones, have yet to pass through a scanner's blur.
        blur = rng.uniform(0, 2.2) if kind < 0.24 or rng.random() < 0.1 else 0
        return torch.from_numpy(ndimage.gaussian_filter(image.numpy(), blur))

    def _mri_image(self, width: int, rng: np.random.Generator) -> Tensor:
        """Complex, with the ringing of a band-limited image, in a random contrast."""
        fine = width * 3 // 2
        rows, columns = _grid(fine)
        if rng.random() < 0.15:
            outline = torch.hypot(rows / rng.uniform(0.7, 1), columns / rng.uniform(0.6, 1)) < 1
            image = self.synthetic.draw(fine, rng, 1.0) * outline
        else:
            image = _with_spots(self.images.draw_whole(fine, rng), 3, rng).clamp_min(0)
        if rng.random() < 0.5:
            knots = np.array([0, 0.08, 0.3, 0.55, 0.8, 1.2, 4])
            values = np.concatenate([[0, 0.08], knots[2:] * np.exp(rng.normal(0, 0.4, 5))])
            image = torch.from_numpy(np.interp(image.numpy(), knots, values)).float()
        image = image * torch.exp(rng.uniform(0, 0.3) * smooth_field(fine, 4, rng))
        image = image / image.flatten()[::7].quantile(0.985).clamp_min(0.05) * rng.uniform(0.7, 1.25)
        phase = rng.exponential(0.4) * smooth_field(fine, int(rng.integers(3, 12)), rng)
        phase += rng.exponential(0.08) * smooth_field(fine, int(rng.integers(12, 48)), rng)
        if rng.random() < 0.5:  # fat, and tissue near air, have a phase of their own
            tissue = torch.sigmoid((image - rng.uniform(0.2, 1)) * rng.uniform(3, 15))
            edge = torch.sigmoid((torch.hypot(rows, columns) - rng.uniform(0, 0.7)) * 15)
            phase += rng.exponential(0.5) * tissue * edge * smooth_field(fine, int(rng.integers(2, 10)), rng)
        return to_image(crop_centre(to_kspace(torch.polar(image, phase)), (width, width))) * (width / fine)


def _grid(size: int) -> tuple[Tensor, Tensor]:
    axis = torch.linspace(-1, 1, size)
    return axis[:, None], axis[None]


def _with_spots(image: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Faint spots in the tissue, so that the network does not learn that it is always even."""
    size = len(image)
    rows, columns = _grid(size)
    for _ in range(rng.poisson(count)):
        row, column = rng.uniform(-0.7, 0.7, 2)
        distance = torch.hypot((rows - row) * rng.uniform(0.7, 1.4), columns - column) * size / 2
        spot = ((_log_uniform(rng, 1.5, 10) - distance) / rng.uniform(1, 3) + 0.5).clamp(0, 1)
        image = image * (1 + rng.choice([-1, 1]) * _log_uniform(rng, 0.02, 0.3) * spot)
    return image


def _random_geometry(rng: np.random.Generator) -> Geometry:
    views = round(_CT_SIZE * _log_uniform(rng, 0.05, 1.3))
    fan = rng.random() < 0.15
    arc = rng.uniform(0.5, 0.9) * np.pi if rng.random() < 0.06 else (2 if fan else 1) * np.pi
    angles = rng.uniform(0, np.pi) + np.arange(views) * arc / views
    if not fan:
        return Geometry(angles, _CT_SIZE, (_CT_SIZE, _CT_SIZE))
    distance = _CT_SIZE * rng.uniform(1.5, 5)
    return Geometry(angles, _CT_SIZE + 8, (_CT_SIZE, _CT_SIZE), 1.5, 1.0, 0.0, distance, 1.5 * distance)


def _random_lines(width: int, rng: np.random.Generator) -> tuple[Tensor, int]:
    """A mask of evenly or randomly spaced lines about a full centre, and that centre's width."""
    acceleration = 1.0 if rng.random() < 0.04 else float(np.clip(4 * np.exp(rng.normal(0, 0.35)), 1.8, 8))
    centre = max(10, round(width / acceleration * rng.uniform(0.25, 0.55)))
    spacing = max(1.0, (width - centre) / max(width / acceleration - centre, 4))
    kind = rng.random()
    if kind < 0.25:
        mask = rng.random(width) < 1 / spacing
    else:
        mask = np.zeros(width, bool)
        spacing = round(spacing) if kind < 0.5 else spacing
        mask[np.arange(rng.uniform(0, spacing), width, spacing).astype(int)] = True
    if rng.random() < 0.08:  # partial Fourier
        mask[: int(width * rng.uniform(0.1, 0.3))] = False
    mask[width // 2 - centre // 2 :][:centre] = True
    return torch.from_numpy(mask).float(), min(centre, 31)


def _random_coils(coils: int, size: int, rng: np.random.Generator) -> Tensor:
    """Unit maps of loops around the body, at random distances from it and from the slice."""
    rows, columns = _grid(size)
    turns = (np.arange(coils) + rng.normal(0, 0.2, coils)) / coils + rng.random()
    centres = torch.from_numpy(rng.uniform(1.0, 1.6) * np.exp(2j * np.pi * turns)).to(torch.complex64)
    offset = columns + 1j * rows - centres[:, None, None]
    depth = torch.from_numpy(rng.uniform(0.3, 0.9, (coils, 1, 1))).float()
    maps = offset / (offset.real.square() + offset.imag.square() + depth**2) ** rng.uniform(1.1, 2.0)
    return maps / root_sum_of_squares(maps)


def _support(low_resolution: Tensor, rng: np.random.Generator) -> Tensor:
    """Where estimated maps would be kept: the body and a band about it."""
    body = functional.max_pool2d((low_resolution > 0.04).float()[None], 4)
    reach = int(rng.integers(1, 5))
    grown = functional.avg_pool2d(functional.max_pool2d(body, 2 * reach + 1, 1, reach), 3, 1, 1, False, False)
    return (functional.interpolate(grown[None], scale_factor=4, mode="bilinear")[0, 0] > 0.5).float()
