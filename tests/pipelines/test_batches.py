"""Many scans in one run."""

import csv
import gc
import shutil
from types import SimpleNamespace

import astra
import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines import InputError, Progress, Settings, reconstruct
from pipelines.cli import main
from pipelines.cluster.pool import InProcessPool
from pipelines.running.driver import Flow, Stage, drive
from pipelines.running.grouping import Grouping
from tests.pipelines.rigged_scans import Switches, read_volume, run_rigged, write_scan

DIRECT = Settings(algorithm="direct")


def statuses(result):
    return {scan.name: scan.status for scan in result.scans}


def test_tree_is_mirrored_and_a_broken_scan_stops_nothing(tmp_path, capsys):
    names = ["monday/scan.h5", "tuesday/scan.h5", "tuesday/scan.hdf5", "=SUM(1)<b>.h5"]
    truths = [write_scan(tmp_path / "in" / name, slices=1, seed=seed) for seed, name in enumerate(names)]
    (tmp_path / "in" / "monday" / "broken.h5").write_bytes((tmp_path / "in" / names[0]).read_bytes()[:900])
    (tmp_path / "in" / "notes.txt").write_text("scanner was cold")
    with h5py.File(tmp_path / "in" / "weather.h5", "w") as file:
        file["temperature"] = 4.0
    words = ["run", str(tmp_path / "in"), "-o", str(tmp_path / "in" / "results"), "--algorithm", "direct"]

    assert main(words) == 1
    assert "failed: monday/broken.h5" in capsys.readouterr().err
    outputs = ["monday/scan.h5", "tuesday/scan.h5.h5", "tuesday/scan.hdf5.h5", "=SUM(1)<b>.h5"]
    for output, truth in zip(outputs, truths, strict=True):
        np.testing.assert_allclose(read_volume(tmp_path / "in" / "results" / output), truth, atol=1e-4)
    page = (tmp_path / "in" / "results" / "index.html").read_text()
    assert 'href="monday/scan.report.html"' in page and "<b>" not in page and str(tmp_path) not in page

    assert main(words) == 1
    with (tmp_path / "in" / "results" / "summary.csv").open(newline="") as file:
        rows = {row["scan"]: row["status"] for row in csv.DictReader(file)}
    finished = dict.fromkeys([*names[:3], "'=SUM(1)<b>.h5"], "skipped")
    assert rows == finished | {"monday/broken.h5": "failed", "weather.h5": "ignored"}


def test_files_of_one_name_do_not_collide_and_one_named_twice_runs_once(tmp_path):
    inputs = [tmp_path / folder / "scan.h5" for folder in ("a", "b")]
    truths = [write_scan(path, slices=1, seed=seed) for seed, path in enumerate(inputs)]
    result = reconstruct([*inputs, inputs[0]], tmp_path / "out", DIRECT)
    assert [scan.output for scan in result.scans] == [tmp_path / "out" / folder / "scan.h5" for folder in ("a", "b")]
    np.testing.assert_allclose([read_volume(scan.output) for scan in result.scans], truths, atol=1e-4)


def test_dicom_folders_do_not_nest(tmp_path):
    write_scan(tmp_path / "in" / "a.h5", slices=1)
    write_scan(tmp_path / "in" / "a" / "b.h5", slices=1)
    result = reconstruct(tmp_path / "in", tmp_path / "out", Settings(algorithm="direct", format="dicom"))
    first, second = (scan.output for scan in result.scans)
    assert result.ok and not first.is_relative_to(second) and not second.is_relative_to(first)


def test_companions_and_our_own_results_are_not_scans(tmp_path):
    write_scan(tmp_path / "in" / "frames.h5", slices=1)
    with h5py.File(tmp_path / "in" / "master.h5", "w") as file:
        file["kspace"] = h5py.ExternalLink("frames.h5", "kspace")
    np.ones(16 * 16, np.complex64).tofile(tmp_path / "in" / "bart.cfl")
    (tmp_path / "in" / "bart.hdr").write_text("# Dimensions\n16 16 1 1\n")
    reconstruct(tmp_path / "in" / "frames.h5", tmp_path / "in" / "earlier.h5", DIRECT)
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    assert statuses(reconstruct(tmp_path / "in", tmp_path / "out", DIRECT)) == {"bart.cfl": "done", "master.h5": "done"}


def test_interrupted_batch_skips_finished_scans_even_with_overwrite(tmp_path):
    inputs = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for path in inputs:
        write_scan(path)
    Switches(inputs[1]).set("interrupt", 0)
    with pytest.raises(KeyboardInterrupt):
        run_rigged(inputs, tmp_path / "out", overwrite=True)
    Switches(inputs[1]).clear()
    assert statuses(run_rigged(inputs, tmp_path / "out", overwrite=True)) == {"a.h5": "skipped", "b.h5": "done"}
    assert statuses(run_rigged(inputs, tmp_path / "out", overwrite=True)) == {"a.h5": "done", "b.h5": "done"}


def test_batch_that_cannot_start_writes_nothing(tmp_path):
    write_scan(tmp_path / "in" / "a.h5")
    shutil.copy(tmp_path / "in" / "a.h5", tmp_path / "in" / "b.h5")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("my home page")
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    for name in ("a.h5", "b.h5"):
        (tmp_path / "broken" / name).touch()
    before = set(tmp_path.rglob("*"))
    for source, output, message in [
        ("in", "out.h5", "must be a folder"),
        ("in", "in", "would replace an input"),
        ("in", "site", "index.html: already exists"),
        ("empty", "out", "no raw CT or MRI data"),
        ("broken", "out", "a.h5: the file is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            reconstruct(tmp_path / source, tmp_path / output, DIRECT)
        assert set(tmp_path.rglob("*")) == before


def test_driver_fills_every_worker_across_scans_and_opens_few():
    class Watched(InProcessPool):
        slots = capacity = 4

        def next_finished(self):
            in_flight.append(len(self._waiting))
            return super().next_finished()

    def stages(number):
        opened.add(number)
        for tasks in (1, 3, 1):
            yield Stage("work", [lambda: most_open.append(len(opened))] * tasks, lambda outcome: True)
        opened.remove(number)

    in_flight, most_open, opened = [], [], set()
    drive((Flow(stages(number)) for number in range(200)), Watched("cpu"))
    assert len(in_flight) == 1000 and set(in_flight[:-10]) == {4} and max(most_open) <= 5 and not opened


def grouping(best=8, slice_bytes=1, slots=1, scans=1, device_memory=None):
    scan = SimpleNamespace(group_size=lambda: best, bytes_per_slice=lambda: slice_bytes)
    return Grouping(scan, SimpleNamespace(slots=slots, device_memory=device_memory, host_memory=None), scans)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 200), st.integers(1, 16), st.integers(1, 40))
def test_groups_cover_every_slice_once_and_employ_every_worker(count, best, slots):
    groups = list(grouping(best, slots=slots).groups(list(range(count))))
    assert [index for group in groups for index in group] == list(range(count))
    assert all(1 <= len(group) <= best for group in groups) and len(groups) >= min(count, slots)


def test_group_size_follows_memory_and_workers():
    def sizes(count, **facts):
        return [len(group) for group in grouping(**facts).groups(range(count))]

    assert sizes(20, slots=2) == [5, 5, 5, 5]
    assert sizes(16, slots=16, scans=100) == [8, 8]
    assert sizes(2, slice_bytes=2**31) == [1, 1]
    assert sizes(64, best=1, slice_bytes=2**28, device_memory=80 * 2**30) == [32, 32]
    assert sizes(8, best=1, slice_bytes=2**28, device_memory=2 * 2**30) == [4, 4]


def test_memory_and_astra_objects_stay_flat_over_500_slices_some_of_which_raise(tmp_path):
    def astra_objects():
        """ASTRA numbers its objects in order, so those below a new one can be asked for."""
        geometries = astra.create_proj_geom("parallel", 1, 2, np.zeros(1)), astra.create_vol_geom(2)
        newest = astra.create_projector("line", *geometries)
        astra.projector.delete(newest)
        return sum(map(is_alive, range(newest)))

    def is_alive(number):
        try:
            return bool(astra.astra.info(number))
        except astra.log.AstraError:
            return False

    class Sampler(Progress):
        def slices_finished(self, count):
            memory.append(psutil.Process().memory_info().rss)

    def unreliable(image, sigma):
        calls.append(None)
        if len(calls) % 23 in (0, 2):
            ballast = np.ones(2**20)  # 8 MB that a kept traceback would keep
            raise RuntimeError(f"gave up on {ballast.size} values")
        return 0.9 * image

    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["sinogram"] = np.hanning(16) * np.random.default_rng(0).uniform(1, 1.1, (500, 12, 1))
        file["angles"] = np.arange(12) * np.pi / 12
    memory, calls, before = [], [], astra_objects()
    gc.disable()  # nothing may depend on a collection
    try:
        options = Settings(max_iterations=2, tolerance=0)
        result = reconstruct(
            tmp_path / "scan.h5", tmp_path / "out.h5", options, denoiser=unreliable, progress=Sampler()
        )
    finally:
        gc.enable()
    assert 5 < len(result.scans[0].failed_slices) < 100
    assert memory[-1] - memory[len(memory) // 4] < 30e6
    assert astra_objects() == before
