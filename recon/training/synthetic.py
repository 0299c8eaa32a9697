"""Synthetic training images: textured dead leaves, which share the statistics of photographs."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import fft, ndimage

_TEXTURES = 8


def dead_leaves(size: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """A (size, size) image in [0, 1] of shaded, textured shapes that hide one another."""
    fine = 2 * size  # drawn finer, so that edges fall between pixels
    labels, centres = _scatter_leaves(fine, rng)
    count = len(centres)
    rows, columns = np.indices((fine, fine), dtype=np.float32)
    slope = rng.normal(0, 0.001, (count, 2))[labels]
    shading = slope[..., 0] * (rows - centres[labels, 1]) + slope[..., 1] * (columns - centres[labels, 0])
    textures = np.stack([_texture(fine, rng) for _ in range(_TEXTURES)])
    texture = np.take_along_axis(textures, rng.integers(_TEXTURES, size=count)[labels][None], 0)[0]
    roughness = rng.exponential(rng.uniform(0.01, 0.07), count) * (rng.random(count) < 0.75)
    grey = rng.normal(rng.uniform(0.3, 0.6), rng.uniform(0.06, 0.25), count)
    image = grey[labels] + shading + roughness[labels] * texture + rng.uniform(0, 0.03) * textures[0]
    sharp = ndimage.gaussian_filter(image, rng.uniform(0.3, 1.3))
    if rng.random() < 0.4:  # part of the scene is out of focus
        behind = labels < np.quantile(labels, rng.uniform(0.2, 0.7))
        sharp = np.where(behind, ndimage.gaussian_filter(image, rng.uniform(2, 6)), sharp)
    return sharp.reshape(size, 2, size, 2).mean((1, 3)).clip(0, 1).astype(np.float32)


def _scatter_leaves(size: int, rng: np.random.Generator) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """A map of which leaf is on top, and the leaves' centres. Radii follow a power law."""
    smallest = np.exp(rng.uniform(np.log(2), np.log(30)))
    count = int(min(3000, 0.4 * (size / smallest) ** 2)) + 8
    radii = np.minimum(smallest * rng.random(count) ** -rng.uniform(0.5, 0.75), size / 2)
    centres = rng.uniform(0, size, (count, 2))
    canvas = Image.new("I", (size, size))
    draw = ImageDraw.Draw(canvas)
    aligned = rng.random() < 0.3
    for label, (radius, centre) in enumerate(zip(radii, centres, strict=True)):
        corners = int(rng.choice([3, 4, 4, 32, 32, 32]))
        turn = np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)
        if corners == 32:
            turn = turn * (1 + 0.3 * rng.random() * np.real(turn ** rng.integers(2, 6)) + rng.normal(0, 0.02, corners))
        stretch = np.exp(rng.exponential(0.5))
        angle = np.pi / 2 * rng.integers(2) + rng.normal(0, 0.03) if aligned else rng.uniform(0, np.pi)
        outline = radius * (turn.real * stretch + 1j * turn.imag / stretch) * np.exp(1j * angle)
        draw.polygon((np.stack([outline.real, outline.imag], 1) + centre).ravel().tolist(), fill=label)
    return np.asarray(canvas), centres


def _texture(size: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Unit-variance texture: oriented power-law noise, or warped stripes."""
    frequency = (fft.fftfreq(size)[:, None] + 1j * fft.rfftfreq(size)) * np.exp(1j * rng.uniform(0, np.pi))
    radius = np.hypot(frequency.real * np.exp(rng.exponential(0.6)), frequency.imag) + rng.uniform(0.003, 0.03)
    spectrum = fft.rfft2(rng.standard_normal((size, size), np.float32))
    kind = rng.random()
    if kind < 0.2:
        warp = fft.irfft2(spectrum / (np.abs(frequency) + 0.004) ** 3)
        rows, columns = np.indices((size, size))
        angle, period = rng.uniform(0, np.pi), np.exp(rng.uniform(np.log(6), np.log(40)))
        along = rows * np.cos(angle) + columns * np.sin(angle) + rng.exponential(4) * warp / warp.std()
        field = np.tanh(rng.uniform(0.5, 4) * (np.sin(2 * np.pi * along / period) + rng.uniform(-0.8, 0.8)))
    else:
        field = fft.irfft2(spectrum / radius ** rng.uniform(0.7, 2.2))
        if kind < 0.45:
            field = np.tanh(rng.uniform(1, 4) * (field / field.std() + rng.uniform(-1, 1)))
    return ((field - field.mean()) / field.std()).astype(np.float32)
