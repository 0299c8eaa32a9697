"""Whether the default erases or invents: inserted lesions, mean HU, a uniform phantom and pure noise."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import ndimage

from benchmarks.in_process import load_slices, solve_slices
from benchmarks.lesions import DIAMETERS_MM, Lesion, place_lesions
from benchmarks.peer_runs import run_peer
from benchmarks.protocols import IMAGES_HELP, CtProtocol, MriProtocol, Protocol, abdomen, disc
from benchmarks.tables import print_table

#: By the name of the case whose protocol and tuned peer they share.
PROTOCOLS: dict[str, Protocol] = {
    "ct-sparse": CtProtocol(96, 1e6),
    "ct-lowdose": CtProtocol(360, 2e4),
    "mri-abdomen-4x": MriProtocol(4, 0.005),
}
SLICES = (4, 11)
LAYOUTS = 2
PHANTOM_RADIUS = 0.35  # of the image's width
Row = dict[str, object]
Panel = tuple[str, NDArray[Any], tuple[float, float]]


@dataclass(frozen=True)
class Scale:
    """How a modality's images are shown and what its lesions are. Shown values are (image - zero) / step."""

    name: str
    zero: float
    step: float
    contrasts: tuple[float, ...]
    window: tuple[float, float]
    #: The range of shown values that counts as soft tissue.
    tissue: tuple[float, float]

    def shown(self, images: NDArray[Any]) -> NDArray[Any]:
        return (images - self.zero) / self.step


class Study:
    """One protocol's scans and their reconstructions. Scans stay in `work`, so that the peer need not run again."""

    def __init__(self, name: str, images: Path, work: Path, size: int | None) -> None:
        self.name, self.protocol, self.work = name, PROTOCOLS[name], work
        self.anatomy = abdomen(self.protocol, images, SLICES, size or self.protocol.usual_size)
        self.is_ct = isinstance(self.protocol, CtProtocol)
        water = self.anatomy.water
        self.scale = (
            Scale("HU", zero=water, step=water / 1000, contrasts=(30, 60, 100), window=(-140, 260), tissue=(10, 170))
            if self.is_ct
            else Scale("%", zero=0, step=0.01, contrasts=(10, 20, 30), window=(0, 80), tissue=(15, 70))
        )
        smooth = ndimage.gaussian_filter(self.anatomy.images, (0, *[1.5 / self.anatomy.pixel_mm] * 2))
        self.tissue = (self.scale.shown(smooth) > self.scale.tissue[0]) & (
            self.scale.shown(smooth) < self.scale.tissue[1]
        )
        # CT contrast is absolute; MRI contrast is a share of the tissue's own brightness.
        units = np.full_like(smooth, self.scale.step) if self.is_ct else smooth / 100
        rng = np.random.default_rng(0)
        #: For each slice, the lesions of each version of it. The first version has none.
        self.layouts: list[list[list[Lesion]]] = [
            [[], *(place_lesions(*place, self.anatomy.pixel_mm, self.scale.contrasts, rng) for _ in range(LAYOUTS))]
            for place in zip(self.tissue, units, strict=True)
        ]
        versions = [
            [image + sum(lesion.change for lesion in lesions) for lesions in layouts]
            for image, layouts in zip(self.anatomy.images, self.layouts, strict=True)
        ]
        self.images = self._reconstruct_versions(np.array(versions))
        self.phantoms = self._reconstruct_phantoms()

    def _scan(self, label: str, images: NDArray[Any], seeds: list[int]) -> Path:
        """The scan of the images, with each slice also in a file of its own, numbered, beside it."""
        path = self.work / "trust" / f"{self.name}-{images.shape[-1]}" / f"{label}.h5"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            raw = self.protocol.measure(images, seeds)
            for index in range(len(raw)):
                self.protocol.write(path.with_suffix(f".{index}.h5"), raw[index : index + 1])
            self.protocol.write(path, raw)
        return path

    def _reconstruct_versions(self, truth: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """(slice, version, row, column) for each method."""
        flat = truth.reshape(-1, *truth.shape[2:])
        scan = self._scan("lesions", flat, np.repeat(SLICES, truth.shape[1]).tolist())
        # svmbir smooths across slices, which would mix the versions. Alone, a lesion is to it a long cylinder.
        peer = [run_peer(self.name, scan.with_suffix(f".{index}.h5"), self.work)[0] for index in range(len(flat))]
        volumes = {"Truth": flat, "Tuned peer": np.concatenate(peer), "Default": self._ours(scan, len(flat))["Default"]}
        if not self.is_ct:  # BART's scale is arbitrary
            volumes["Tuned peer"] *= np.vdot(volumes["Tuned peer"], flat) / np.sum(volumes["Tuned peer"] ** 2)
        return {method: volume.reshape(truth.shape) for method, volume in volumes.items()}

    def _reconstruct_phantoms(self) -> dict[str, dict[str, NDArray[Any]]]:
        size = self.anatomy.images.shape[-1]
        uniform = disc(size, PHANTOM_RADIUS * size)[None] * np.float32(self.anatomy.water if self.is_ct else 0.5)
        phantoms = {"uniform phantom": uniform, "pure noise": 0 * uniform}
        return {label: self._ours(self._scan(label, image, [0]), 1) for label, image in phantoms.items()}

    def _ours(self, scan: Path, slices: int) -> dict[str, NDArray[Any]]:
        batches = [range(slices)] if self.is_ct else [[index] for index in range(slices)]
        groups = [load_slices(scan, batch) for batch in batches]
        return {
            "Direct": np.concatenate([solve_slices(group, algorithm="direct")[0] for group in groups]),
            "Default": np.concatenate([solve_slices(group)[0] for group in groups]),
        }

    def contrast_rows(self) -> Iterator[Row]:
        for diameter in DIAMETERS_MM:
            row: Row = {"Scan": self.name, "Diameter": f"{diameter} mm"}
            groups = {
                label: [contrast]
                for label, contrast in zip(("Faint", "Medium", "Strong"), self.scale.contrasts, strict=True)
            } | {"All": list(self.scale.contrasts)}
            for label, contrasts in groups.items():
                ours, theirs = (self._recovered(method, diameter, contrasts) for method in ("Default", "Tuned peer"))
                row[label] = f"{np.mean(ours):.0%} ({np.mean(theirs):.0%})"
            yield row | {"Worst": f"{min(ours):.0%} ({min(theirs):.0%})", "Lesions": len(ours)}

    def _recovered(self, method: str, diameter: float, contrasts: list[float]) -> list[float]:
        return [
            lesion.recovered(image - versions[0])
            for versions, layouts in zip(self.images[method], self.layouts, strict=True)
            for image, lesions in zip(versions, layouts, strict=True)
            for lesion in lesions
            if lesion.diameter_mm == diameter and abs(lesion.contrast) in contrasts
        ]

    def soft_tissue_row(self) -> Row:
        inside = ndimage.binary_erosion(self.tissue, iterations=3, axes=(1, 2))
        means = {method: self.scale.shown(volume[:, 0][inside]).mean() for method, volume in self.images.items()}
        return {"Scan": self.name} | {method: f"{mean:.1f}" for method, mean in means.items()}

    def phantom_rows(self) -> Iterator[Row]:
        size = self.anatomy.images.shape[-1]
        inside = disc(size, 0.85 * PHANTOM_RADIUS * size)
        for label, images in self.phantoms.items():
            row: Row = {"Scan": self.name, "Object": label}
            for method, image in images.items():
                shown = self.scale.shown(image[0])
                patches = ndimage.uniform_filter(shown, round(min(DIAMETERS_MM) / self.anatomy.pixel_mm))[inside]
                spot = np.abs(patches - patches.mean()).max()
                row[f"{method}: deviation"] = f"{shown[inside].std():.2f} {self.scale.name}"
                row[f"{method}: strongest spot"] = f"{spot:.2f} {self.scale.name}"
            yield row

    def lesion_panels(self) -> list[Panel]:
        rows, columns = ndimage.find_objects(self.tissue[0].astype(int))[0]
        return [
            (f"{self.name}: {method.lower()}", self.scale.shown(volume[0, 1, rows, columns]), self.scale.window)
            for method, volume in self.images.items()
        ]

    def phantom_panels(self) -> list[Panel]:
        panels = []
        for label, images in self.phantoms.items():
            direct = self.scale.shown(images["Direct"][0])
            middle = direct[disc(len(direct), 0.85 * PHANTOM_RADIUS * len(direct))]
            window = (middle.mean() - 4 * middle.std(), middle.mean() + 4 * middle.std())
            for method, image in images.items():
                panels.append((f"{self.name}, {label}: {method.lower()}", self.scale.shown(image[0]), window))
        return panels


def draw(rows: list[list[Panel]], path: Path) -> None:
    heights = [row[0][1].shape[0] / row[0][1].shape[1] + 0.08 for row in rows]
    figure = Figure((12, 12 / len(rows[0]) * sum(heights)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False, height_ratios=heights)
    for axes, (title, image, (black, white)) in zip(grid.flat, (panel for row in rows for panel in row), strict=True):
        axes.imshow(image, cmap="gray", vmin=black, vmax=white)
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help=IMAGES_HELP)
    parser.add_argument("work", type=Path, help="folder that keeps the scans and the peers' images between runs")
    parser.add_argument("--pictures", type=Path, default=Path("docs/images"), help="folder (default: docs/images)")
    parser.add_argument("--only", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--size", type=int, help="pixels a side (default: 512 for CT, 320 for MRI)")
    arguments = parser.parse_args()
    studies = [Study(name, arguments.images, arguments.work, arguments.size) for name in arguments.only]
    print_table("Contrast recovered: default (tuned peer)", (row for study in studies for row in study.contrast_rows()))
    print_table("Mean HU in soft tissue", (study.soft_tissue_row() for study in studies if study.is_ct))
    print_table("Objects with no structure", (row for study in studies for row in study.phantom_rows()))
    arguments.pictures.mkdir(parents=True, exist_ok=True)
    draw([study.lesion_panels() for study in studies], arguments.pictures / "lesions.png")
    draw([study.phantom_panels() for study in studies], arguments.pictures / "phantoms.png")


if __name__ == "__main__":
    main()
