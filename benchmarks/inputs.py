"""One simulated scan in every format that the product reads."""

from pathlib import Path

import h5py
import numpy as np

from pipelines.bench.datasets import simulated
from pipelines.images import read_images
from pipelines.simulation.ct import line_integrals
from pipelines.simulation.files import Simulation, simulate
from tests.pipelines.ct_pd_series import Phantom, Scanner, write_series

_LODOPAB_SHAPE = (1000, 513)


def write_inputs(folder: Path, slices: int, size: int) -> dict[str, list[object]]:
    """For each format, the input and the options that it needs."""
    ct, mri = (simulated(modality, slices, size, folder) for modality in ("ct", "mri"))
    assert mri.reference
    ismrmrd = simulate(read_images(mri.reference), folder / "ismrmrd.h5", Simulation(modality="mri", layout="ismrmrd"))
    return {
        "Data Exchange": [ct.path],
        **_other_ct_layouts(ct.path, folder),
        "LoDoPaB": [_lodopab(folder, slices)],
        "DICOM-CT-PD": [_projection_series(folder, slices)],
        "fastMRI": [mri.path],
        "ISMRMRD": [ismrmrd.path],
        **_other_mri_layouts(mri.path, folder),
    }


def _other_ct_layouts(source: Path, folder: Path) -> dict[str, list[object]]:
    with h5py.File(source) as file:
        counts, flats, degrees = (file[f"exchange/{name}"][:] for name in ("data", "data_white", "theta"))
    plain, nexus, other = folder / "plain-ct.h5", folder / "scan.nx", folder / "other.h5"
    with h5py.File(plain, "w") as file:
        file.update(sinogram=line_integrals(counts, flats.mean()).swapaxes(0, 1), angles=np.radians(degrees))
        file.attrs["geometry"] = "parallel"
    with h5py.File(nexus, "w") as file:
        file["entry/definition"] = "NXtomo"
        file["entry"].attrs["NX_class"] = "NXentry"
        file["entry/instrument/detector/data"] = np.concatenate([flats, counts])
        file["entry/instrument/detector/image_key"] = np.repeat([1, 0], [len(flats), len(counts)])
        file["entry/sample/rotation_angle"] = np.pad(degrees, (len(flats), 0))
        file["entry/sample/rotation_angle"].attrs["units"] = "degree"
    with h5py.File(other, "w") as file:
        file.update(frames=counts, flats=flats, turn=degrees)
    names = ["--projections-dataset", "frames", "--flats-dataset", "flats", "--angles-dataset", "turn"]
    return {"plain CT": [plain], "NXtomo": [nexus], "named datasets": [other, *names]}


def _lodopab(folder: Path, slices: int) -> Path:
    path = folder / "observation_test_000.hdf5"
    disc = 0.02 * np.sqrt((1 - np.linspace(-2, 2, _LODOPAB_SHAPE[1]) ** 2).clip(0))
    with h5py.File(path, "w") as file:
        file["data"] = np.random.default_rng(0).normal(disc, 2e-4, (slices, *_LODOPAB_SHAPE)).astype(np.float32)
    return path


def _projection_series(folder: Path, slices: int) -> Path:
    """A helix with one turn more than its slices need."""
    turns = 1 + slices * Scanner.row_width * Scanner.to_axis / Scanner.to_detector / Scanner.feed
    write_series(folder / "projections", Scanner(turns=turns), Phantom())
    return folder / "projections"


def _other_mri_layouts(source: Path, folder: Path) -> dict[str, list[object]]:
    with h5py.File(source) as file:
        kspace = file["kspace"][:]
    with h5py.File(folder / "plain-mri.h5", "w") as file:
        file["kspace"] = kspace
    slices, coils, rows, columns = kspace.shape
    (folder / "bart.hdr").write_text(f"# Dimensions\n{rows} {columns} 1 {coils} {'1 ' * 9}{slices}\n")
    kspace.swapaxes(2, 3).tofile(folder / "bart.cfl")
    return {"plain MRI": [folder / "plain-mri.h5"], "BART": [folder / "bart.cfl"]}
