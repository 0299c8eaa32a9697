"""Failed slices, interruptions and reruns, with the tasks run in this process."""

import errno
import os
import resource
import shutil
from functools import partial
from importlib import import_module

import h5py
import numpy as np
import pydicom
import pytest
import torch

from pipelines import InputError, Progress, Settings, reconstruct
from pipelines.running.fingerprint import callable_digest
from tests.pipelines.rigged_scans import QUICK, QUICK_OPTIONS, Switches, main, read_volume, run_rigged, write_scan


@pytest.fixture
def scan(tmp_path):
    write_scan(tmp_path / "scan.h5", slices=8)
    return tmp_path / "scan.h5"


def interrupt(scan, output, **settings):
    """Leaves slices 0 to 3 in the store."""
    Switches(scan).set("interrupt", 4)
    with pytest.raises(KeyboardInterrupt):
        run_rigged(scan, output, **settings)
    Switches(scan).clear()
    assert not output.exists()


def reused(result):
    return [entry["index"] for entry in result.scans[0].report()["slices"] if entry["reused"]]


def test_resume_redoes_only_what_is_missing(scan, tmp_path):
    interrupt(scan, tmp_path / "out.h5")
    assert reused(run_rigged(scan, tmp_path / "out.h5")) == [0, 1, 2, 3]
    assert Switches(scan).groups() == [[4, 5, 6, 7]] and not Switches(scan).notes("staged")
    assert not (tmp_path / "out.h5.partial").exists()
    run_rigged(scan, tmp_path / "undisturbed.h5")
    np.testing.assert_array_equal(read_volume(tmp_path / "out.h5"), read_volume(tmp_path / "undisturbed.h5"))


def test_resumed_series_has_the_uid_of_an_undisturbed_one_from_a_copy(scan, tmp_path):
    interrupt(scan, tmp_path / "resumed", format="dicom")
    run_rigged(scan, tmp_path / "resumed", format="dicom")
    run_rigged(shutil.copy(scan, tmp_path / "copy.h5"), tmp_path / "undisturbed", format="dicom")
    run_rigged(scan, tmp_path / "stronger", format="dicom", strength=2)
    resumed, undisturbed, stronger = (
        {pydicom.dcmread(file).SeriesInstanceUID for file in (tmp_path / name).iterdir()}
        for name in ("resumed", "undisturbed", "stronger")
    )
    assert len(resumed) == 1 and resumed == undisturbed != stronger


def test_changed_setting_is_not_mixed_in_but_a_changed_place_of_work_is(scan, tmp_path):
    interrupt(scan, tmp_path / "out.h5")
    assert reused(run_rigged(scan, tmp_path / "out.h5", strength=2)) == []
    interrupt(scan, tmp_path / "other.h5")
    assert reused(run_rigged(scan, tmp_path / "other.h5", workers=1, device="cpu", overwrite=True)) == [0, 1, 2, 3]


def test_changed_input_is_not_mixed_in_even_with_its_size_and_date_kept(scan, tmp_path):
    interrupt(scan, tmp_path / "out.h5")
    run_rigged(scan, tmp_path / "finished.h5")
    before = scan.stat()
    write_scan(scan, slices=8, seed=1)
    os.utime(scan, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scan.stat().st_size == before.st_size
    assert reused(run_rigged(scan, tmp_path / "out.h5")) == []
    with pytest.raises(InputError, match="another input"):
        run_rigged(scan, tmp_path / "finished.h5")


def test_input_that_changes_during_the_run_gives_no_output(scan, tmp_path):
    def meddle(image, sigma):
        write_scan(scan, slices=8, seed=1)
        return image

    with pytest.raises(InputError, match="changed during the run"):
        run_rigged(scan, tmp_path / "out.h5", denoiser=meddle)
    assert not list(tmp_path.glob("out*"))


def test_input_that_goes_out_of_reach_costs_no_finished_slice(scan, tmp_path):
    class Unmount(Progress):
        def slices_finished(self, count):
            scan.rename(tmp_path / "away")

    result = reconstruct(scan, tmp_path / "out.h5", Settings(**QUICK), progress=Unmount())
    assert result.exit_status == 1 and "cannot be read" in result.scans[0].message
    (tmp_path / "away").rename(scan)
    assert reused(reconstruct(scan, tmp_path / "out.h5", Settings(**QUICK))) == [0]


def shrinking(factor):
    class Shrink(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = torch.nn.Parameter(torch.tensor(factor))

        def forward(self, image, sigma):
            return self.factor * image

    return Shrink()


def test_changed_model_is_not_mixed_in(scan, tmp_path):
    for name, factor, expected in (("same.h5", 0.9, [0, 1, 2, 3]), ("changed.h5", 0.8, [])):
        interrupt(scan, tmp_path / name, denoiser=shrinking(0.9))
        assert reused(run_rigged(scan, tmp_path / name, denoiser=shrinking(factor))) == expected
    assert callable_digest(lambda image, sigma: 0.9 * image) != callable_digest(lambda image, sigma: 0.8 * image)


def test_edited_function_behind_a_partial_is_another_model(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_prior.py").write_text("def shrink(image, sigma, by): return by * image")
    denoiser = partial(import_module("own_prior").shrink, by=0.9)
    before = callable_digest(denoiser)
    assert callable_digest(denoiser) == before
    (tmp_path / "own_prior.py").write_text("def shrink(image, sigma, by): return image / by")
    assert callable_digest(denoiser) != before


def test_damaged_slice_in_the_store_is_redone(scan, tmp_path):
    interrupt(scan, tmp_path / "out.h5")
    [stored] = tmp_path.glob("out.h5.partial/*/slices/2.npz")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert reused(run_rigged(scan, tmp_path / "out.h5")) == [0, 1, 3]


@pytest.mark.parametrize("largest_file", [1_000, 12_000], ids=["while storing a slice", "while writing the volume"])
def test_full_disk_ends_the_run_and_loses_nothing(scan, tmp_path, largest_file):
    run_rigged(scan, tmp_path / "undisturbed.h5")
    interrupt(scan, tmp_path / "out.h5")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        with pytest.raises(OSError, match="same command resumes") as caught:
            run_rigged(scan, tmp_path / "out.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.ENOSPC and not (tmp_path / "out.h5").exists()
    assert len(reused(run_rigged(scan, tmp_path / "out.h5"))) == (4 if largest_file == 1_000 else 8)
    np.testing.assert_array_equal(read_volume(tmp_path / "out.h5"), read_volume(tmp_path / "undisturbed.h5"))


def test_slice_that_raises_spares_its_group_and_leaves_no_volume(scan, tmp_path, capsys):
    words = ["run", str(scan), "-o", str(tmp_path / "out.h5"), *QUICK_OPTIONS]
    Switches(scan).set("raise", 5)
    assert main(words) == 1
    assert "slice 5 failed: ArithmeticError" in capsys.readouterr().err and not (tmp_path / "out.h5").exists()
    report = (tmp_path / "out.report.json").read_text()
    assert '"incomplete"' in report and report.count('"failed"') == 1 and str(tmp_path) not in report
    Switches(scan).clear()
    assert main(words) == 0 and Switches(scan).groups() == [[5]]


def test_error_of_a_slice_names_no_companion_file_in_the_reports(tmp_path):
    write_scan(tmp_path / "Doe_Jane.h5", slices=1)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["kspace"] = h5py.ExternalLink("Doe_Jane.h5", "kspace")
    Switches(tmp_path / "master.h5").set("raise", 0)
    assert not run_rigged(tmp_path / "master.h5", tmp_path / "out.h5").ok
    for kind in ("json", "html"):
        report = (tmp_path / f"out.report.{kind}").read_text()
        assert "rigged to fail" in report and "Doe_Jane" not in report


def test_failed_rerun_leaves_the_complete_output_and_its_report(scan, tmp_path):
    run_rigged(scan, tmp_path / "out.h5")
    before = [(tmp_path / name).read_bytes() for name in ("out.h5", "out.report.json")]
    Switches(scan).set("raise", 0)
    result = run_rigged(scan, tmp_path / "out.h5", strength=2, overwrite=True)
    assert result.scans[0].failed_slices == (0,) and result.scans[0].report()["status"] == "incomplete"
    assert [(tmp_path / name).read_bytes() for name in ("out.h5", "out.report.json")] == before


class NanOnThirdCall:
    calls = 0

    def __call__(self, image, sigma):
        self.calls += 1
        return image * torch.nan if self.calls == 3 else 0.9 * image


@pytest.mark.parametrize("denoiser", [NanOnThirdCall(), lambda image, sigma: 1.5 * image], ids=["NaN", "growing"])
def test_diverged_slice_never_reaches_dicom(tmp_path, denoiser):
    write_scan(tmp_path / "scan.h5", slices=2)
    with h5py.File(tmp_path / "scan.h5", "r+") as file:
        file["kspace"][..., :3] = file["kspace"][..., -3:] = 0  # nothing holds the unmeasured part in check
    settings = Settings(format="dicom", max_iterations=60, tolerance=0)
    result = reconstruct(tmp_path / "scan.h5", tmp_path / "series", settings, denoiser=denoiser)
    entry = result.scans[0].report()["slices"][0]
    assert result.exit_status == 1 and (entry["status"], entry["guarantee"]) == ("diverged", "none")
    assert not list(tmp_path.rglob("*.dcm"))


def test_second_run_at_the_same_output_is_refused_and_does_no_harm(scan, tmp_path):
    refusals = []

    def intrude(image, sigma):
        with pytest.raises(InputError, match="another run is writing") as refusal:
            run_rigged(scan, tmp_path / "out.h5", strength=2, overwrite=True)
        refusals.append(refusal)
        return image

    result = run_rigged(scan, tmp_path / "out.h5", denoiser=intrude)
    assert refusals and result.ok and result.scans[0].report()["settings"]["strength"] == 1


def test_groups_shrink_when_memory_runs_out(scan, tmp_path):
    Switches(scan).set("exhaust", 0)
    assert run_rigged(scan, tmp_path / "out.h5").ok
    assert Switches(scan).groups() == [[0, 1, 2, 3], [0, 1], [2, 3], [4, 5], [6, 7]]
