"""Each bad file gets status 2, one line that names the file and the cause, and no output."""

import h5py
import numpy as np
import pytest

from pipelines.cli import main
from tests.pipelines import mri_files as mri
from tests.pipelines.mri_files import acquisition, encoding, lines_of, write_cfl, write_ismrmrd, write_plain

KSPACE = mri.coil_kspace(mri.phantom((16, 16)))
LINES, SQUARE = lines_of(KSPACE), encoding((16, 16))
SPOKES = mri.radial(32, 6)
RADIAL = mri.direct_dft(mri.phantom((32, 32))[None], SPOKES)
SPIRAL = mri.spiral(16, 4)


def ismrmrd(records, *header):
    return lambda path: write_ismrmrd(path, records, *(header or [SQUARE]))


def plain(**datasets):
    return lambda path: write_plain(path, **{"kspace": KSPACE[None]} | datasets)


def spokes(trajectory, **fields):
    return [acquisition(RADIAL[:, n], n, trajectory=trajectory[n], **fields) for n in range(6)]


def shortened(write, size):
    def cut(path):
        path = write(path)
        path.write_bytes(path.read_bytes()[:size])
        return path

    return cut


def cfl(array):
    return lambda path: write_cfl(path.with_suffix(""), array)


def without_header(path):
    path = cfl(KSPACE.T[None])(path)
    path.with_suffix(".hdr").unlink()
    return path


def two_scans(path):
    return write_ismrmrd(write_ismrmrd(path, LINES, SQUARE, group="a"), LINES, SQUARE, group="b")


def huge(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", (1, 4, 10**5, 10**5), np.complex64, chunks=(1, 1, 8, 8))
    return path


RADIAL_SPACE = encoding((32, 32), trajectory="radial")
CASES = {
    "EPI is not supported": ismrmrd(LINES, encoding((16, 16), trajectory="epi")),
    "EPI is not": ismrmrd(
        LINES[::2] + lines_of(KSPACE, range(1, 16, 2), flags=[22]) + lines_of(KSPACE, [8], flags=[24])
    ),
    "3D non-Cartesian scans": ismrmrd(spokes(SPOKES) + spokes(SPOKES, kspace_encode_step_2=1), RADIAL_SPACE),
    "3D non-Cartesian trajectories": ismrmrd(spokes(SPOKES[..., [0, 1, 0]]), RADIAL_SPACE),
    "its points are not stored": ismrmrd(LINES, RADIAL_SPACE),
    "compressed acquisitions": ismrmrd(lines_of(KSPACE, flags=[54])),
    "no imaging lines": ismrmrd(lines_of(KSPACE, flags=[19])),
    "no lines for repetition 1, slice 1": ismrmrd(LINES + lines_of(KSPACE, slice=1) + lines_of(KSPACE, repetition=1)),
    "the number of coils changes": ismrmrd(LINES[:8] + lines_of(KSPACE[:3], range(8, 16))),
    "span 501 lines": ismrmrd([*LINES, acquisition(KSPACE[:, 0], 500)]),
    "span 16 samples a line": ismrmrd(LINES, encoding((8, 16))),
    "acquisition 0 does not hold": ismrmrd(lines_of(KSPACE, number_of_samples=12)),
    "discard all": ismrmrd(lines_of(KSPACE, discard_pre=16)),
    "not valid XML": ismrmrd(LINES, "<encoding>"),
    "does not describe encoding space 0": ismrmrd(LINES, "<version>1</version>"),
    "not a number": ismrmrd(LINES, encoding(("many", 16))),
    "pixels a side": ismrmrd(LINES, encoding((60000, 16))),
    "--encoding": ismrmrd(LINES + lines_of(KSPACE, encoding_space_ref=1), SQUARE, encoding((16, 18))),
    "--ismrmrd-group": two_scans,
    "the file is truncated": shortened(ismrmrd(LINES), 9000),
    "NaN": ismrmrd(lines_of(np.where(np.eye(16), np.nan, KSPACE))),
    "adjacent lines at the centre": plain(mask=np.arange(16) % 2 == 0),
    "must hold complex numbers": plain(kspace=np.abs(KSPACE[None])),
    "not (slice, coil, row, column)": plain(kspace=KSPACE[0]),
    "does not fit 'kspace'": plain(mask=np.ones(7)),
    "leaves no measured sample": plain(mask=np.zeros(16)),
    "'sensitivities' has shape": plain(sensitivities=KSPACE[:3]),
    "'noise' has shape": plain(noise=np.ones((3, 99))),
    "'trajectory' has shape": plain(trajectory=SPOKES),
    "add the dataset 'trajectory'": plain(kspace=RADIAL[None]),
    "give --matrix": plain(kspace=np.ones((1, 1, *SPIRAL.shape[:2]), complex), trajectory=SPIRAL / 16),
    "but 'kspace' has 16 phase lines": plain(mask=np.ones(7), ismrmrd_header=mri.header(SQUARE)),
    "past the limit": huge,
    "truncated: 800 bytes": shortened(cfl(KSPACE.T[None]), 800),
    "scan.hdr is missing": without_header,
    "give --trajectory": cfl(RADIAL.T[None]),
}


@pytest.mark.parametrize("cause", CASES)
def test_bad_input_is_refused(tmp_path, capsys, cause):
    path = CASES[cause](tmp_path / "scan.h5")
    before = set(tmp_path.iterdir())
    assert main(["run", str(path), "-o", str(tmp_path / "out.h5")]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert path.name in message
    assert set(tmp_path.iterdir()) == before
