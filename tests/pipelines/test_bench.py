import csv

import pytest
from PIL import Image

from pipelines import Settings, cli, reconstruct
from pipelines.bench import datasets
from pipelines.bench.results import Measurement
from tests.pipelines.rigged_scans import write_scan
from tests.pipelines.tls_cluster import TlsCluster

QUICK = ["--max-iterations", "3", "--worker-counts", "1"]


def bench(*words):
    return cli.main(["bench", *map(str, words)])


def table(folder):
    with (folder / "bench.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_simulated_scans_give_a_row_for_each_combination_and_a_plot(tmp_path, capsys):
    choices = ["--algorithms", "direct", "drs", "gd", "--denoisers", "wavelet", "fourier"]
    assert bench("-o", tmp_path, "--simulated", "mri", "--size", 32, "--slices", 2, *choices, *QUICK) == 0
    rows = table(tmp_path)
    pairs = [("direct", ""), ("drs", "wavelet"), ("drs", "fourier"), ("gd", "fourier")]
    assert [(row["algorithm"], row["denoiser"]) for row in rows] == pairs
    assert "leaving out gd with wavelet" in capsys.readouterr().err
    for row in rows:
        assert float(row["slices_per_second"]) == pytest.approx(2 / float(row["seconds"]), rel=1e-4)
        assert float(row["peak_memory_mb"]) > 50 and float(row["load_seconds"]) > 0
    assert {path.name for path in tmp_path.iterdir()} == {"bench.csv", "bench.png"}
    assert Image.open(tmp_path / "bench.png").convert("L").getextrema() == (0, 255)


def test_quality_is_that_of_a_plain_run_and_names_stay_text(tmp_path):
    made = datasets.simulated("ct", 1, 32, tmp_path)
    scan, reference = made.path.rename(tmp_path / "=$x^$.h5"), made.reference.rename(tmp_path / "=$x^$.reference.h5")
    assert bench(scan, "-o", tmp_path / "out", "--algorithm", "direct", *QUICK) == 0
    plain = reconstruct(scan, tmp_path / "plain.h5", Settings(algorithm="direct", reference=reference))
    (row,) = table(tmp_path / "out")
    assert float(row["psnr"]) == pytest.approx(plain.scans[0].psnr, abs=1e-3)
    assert row["dataset"] == "'=$x^$.h5"


def test_a_folder_is_one_batch_and_a_failure_is_a_row(tmp_path):
    for name in ("good/a.h5", "good/b.h5", "bad/a.h5", "bad/b.h5"):
        write_scan(tmp_path / name, slices=2)
    (tmp_path / "bad/b.h5").write_bytes((tmp_path / "bad/b.h5").read_bytes()[:3000])
    assert bench(tmp_path / "bad", tmp_path / "good", "-o", tmp_path / "out", "--algorithm", "direct", *QUICK) == 1
    bad, good = table(tmp_path / "out")
    assert "b.h5" in bad["error"] and bad["slices_per_second"] == ""
    assert (good["slices"], good["psnr"], good["error"]) == ("4", "", "")


@pytest.mark.parametrize(
    "words",
    [
        ["absent.h5"],
        ["--denoisers", "nonsense"],
        ["--algorithms", "gd"],
        ["--worker-counts", "0"],
        ["--reference", "a"],
    ],
)
def test_bad_usage_leaves_no_output(tmp_path, words):
    assert bench("-o", tmp_path / "out", *words) == 2
    assert not (tmp_path / "out").exists()


def test_earlier_results_are_kept(tmp_path):
    (tmp_path / "bench.csv").write_text("mine")
    assert bench("-o", tmp_path) == 2
    assert (tmp_path / "bench.csv").read_text() == "mine"
    write_scan(tmp_path / "scan.h5", slices=1)
    (tmp_path / "bench.toml").write_text('overwrite = true\nalgorithm = "direct"')
    assert bench(tmp_path / "scan.h5", "-o", tmp_path, "--config", tmp_path / "bench.toml", *QUICK) == 0


def test_weights_files_of_one_name_are_plotted_apart():
    assert len({Measurement("knee.h5", "drs", f"{run}/weights.safetensors", 1).label for run in "ab"}) == 2


def test_a_running_cluster_is_used_in_part(tmp_path):
    write_scan(tmp_path / "scan.h5", slices=8)
    cluster = TlsCluster(tmp_path / "cluster")
    try:
        cluster.start_scheduler()
        for _ in range(2):
            cluster.start_worker()
        options = [*cluster.options, "--algorithm", "direct", "--worker-timeout"]
        assert bench(tmp_path / "scan.h5", "-o", tmp_path / "out", *options, 240, "--worker-counts", 1, 2) == 0
        assert bench(tmp_path / "scan.h5", "-o", tmp_path / "none", *options, 0.1, "--worker-counts", 3) == 2
    finally:
        cluster.stop()
    one, two = table(tmp_path / "out")
    assert (one["workers_used"], two["workers_used"], one["parallel_efficiency"]) == ("1", "2", "1")
    speed_up = float(one["seconds"]) / float(two["seconds"])
    assert float(two["parallel_efficiency"]) == pytest.approx(speed_up / 2, rel=1e-4)
