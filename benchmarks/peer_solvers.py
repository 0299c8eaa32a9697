"""Tuned svmbir and BART, from an input file to a .npy volume. Nothing here uses the product."""

import argparse
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Svmbir:
    snr_db: float
    sharpness: float = 0.0
    weight_type: str = "transmission"

    def reconstruct(self, file: h5py.File, cache: Path, warm_up: bool) -> NDArray[Any]:
        import svmbir

        sinograms, angles, geometry = _fan_beam(file) if "sinogram" in file else _data_exchange(file)
        return svmbir.recon(
            np.ascontiguousarray(sinograms[:, :1] if warm_up else sinograms),
            angles,
            **geometry,
            snr_db=self.snr_db,
            sharpness=self.sharpness,
            weight_type=self.weight_type,
            max_iterations=1 if warm_up else 100,
            num_threads=1,
            svmbir_lib_path=str(cache),
            verbose=0,
        )


@dataclass(frozen=True)
class Bart:
    map_sets: int
    wavelet_weight: float
    #: The options of `ecalib`.
    calibration: str = ""

    def reconstruct(self, file: h5py.File, cache: Path, warm_up: bool) -> NDArray[Any]:
        if warm_up:  # BART keeps nothing between runs
            return np.zeros(0)
        rows = file["kspace"].shape[-2]
        if "ismrmrd_header" in file:
            header = ElementTree.fromstring(file["ismrmrd_header"][()])
            rows = int(header.findtext(".//{*}reconSpace/{*}matrixSize/{*}x", ""))
        with tempfile.TemporaryDirectory() as folder:
            return np.stack([self._slice(_crop_readout(kspace, rows), Path(folder)) for kspace in file["kspace"]])

    def _slice(self, kspace: NDArray[Any], folder: Path) -> NDArray[Any]:
        coils, rows, columns = kspace.shape
        (folder / "kspace.hdr").write_text(f"# Dimensions\n{rows} {columns} 1 {coils}\n")
        kspace.swapaxes(1, 2).astype(np.complex64).tofile(folder / "kspace.cfl")
        for command in (
            f"bart ecalib -m{self.map_sets} {self.calibration} kspace maps",
            f"bart pics -S -e -i100 -R W:3:0:{self.wavelet_weight} kspace maps image",
        ):
            subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
        images = np.fromfile(folder / "image.cfl", np.complex64).reshape(self.map_sets, columns, rows)
        return np.linalg.norm(images, axis=0).T


TIGHT_MAPS = "-t0.0004 -c0.9"
#: Each case's peer, with the settings that score best against the case's reference.
PEERS: dict[str, Svmbir | Bart] = {
    "ct-sparse": Svmbir(snr_db=55, sharpness=-2),
    "ct-lowdose": Svmbir(snr_db=32.5),
    "ct-fan-measured": Svmbir(snr_db=40, weight_type="unweighted"),
    "mri-brain-4x": Bart(map_sets=1, wavelet_weight=0.003, calibration=TIGHT_MAPS),
    "mri-flash-4x": Bart(map_sets=1, wavelet_weight=0.003, calibration=TIGHT_MAPS),
    "mri-abdomen-4x": Bart(map_sets=2, wavelet_weight=0.001),
}


def _data_exchange(file: h5py.File) -> tuple[NDArray[Any], NDArray[Any], dict[str, Any]]:
    """Line integrals (view, slice, bin), angles in svmbir's convention, and its geometry keywords."""
    counts, flats, darks = (file[f"exchange/{name}"][:] for name in ("data", "data_white", "data_dark"))
    angles = -np.pi / 2 - np.radians(file["exchange/theta"][:])
    dark = darks.mean(0)
    return -np.log(np.maximum(counts - dark, 1) / (flats.mean(0) - dark)), angles, {}


def _fan_beam(file: h5py.File) -> tuple[NDArray[Any], NDArray[Any], dict[str, Any]]:
    facts = file.attrs
    geometry = {
        "geometry": "fan-flat",
        "dist_source_detector": float(facts["source_to_detector_mm"]),
        "magnification": float(facts["source_to_detector_mm"] / facts["source_to_origin_mm"]),
        "delta_channel": float(facts["detector_spacing_mm"]),
        "delta_pixel": float(facts["pixel_size_mm"]),
        "num_rows": int(facts["image_size"]),
        "num_cols": int(facts["image_size"]),
    }
    return file["sinogram"][:].swapaxes(0, 1), np.pi / 2 - file["angles"][:], geometry


def _crop_readout(kspace: NDArray[Any], rows: int) -> NDArray[Any]:
    """Remove readout oversampling from (coil, readout, phase), so that BART solves for the output alone."""
    if kspace.shape[1] == rows:
        return kspace
    profiles = np.fft.fftshift(np.fft.ifft(np.fft.ifftshift(kspace, 1), axis=1, norm="ortho"), 1)
    kept = profiles[:, (kspace.shape[1] - rows) // 2 :][:, :rows]
    return np.fft.fftshift(np.fft.fft(np.fft.ifftshift(kept, 1), axis=1, norm="ortho"), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=PEERS, help="whose settings to use")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--warm-up", action="store_true", help="only fill the peer's caches, beside the output")
    arguments = parser.parse_args()
    with h5py.File(arguments.input) as file:
        volume = PEERS[arguments.case].reconstruct(file, arguments.output.parent / "svmbir", arguments.warm_up)
    if not arguments.warm_up:
        np.save(arguments.output, volume)


if __name__ == "__main__":
    main()
