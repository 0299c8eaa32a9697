import json

import numpy as np
from PIL import Image

from pipelines.cli import main


def test_the_demo_beats_both_direct_methods_and_can_be_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--size", "32"]) == 0
    assert main(["demo", "--size", "64"]) == 0
    for name in ("ct", "mri"):
        report = json.loads((tmp_path / "demo-output" / f"{name}.report.json").read_text())
        assert report["scan"]["shape"] == [1, 64, 64]
        assert report["reference"]["psnr"] > report["reference"]["direct"]["psnr"] + 1
    assert np.asarray(Image.open(tmp_path / "demo-output" / "comparison.png")).std() > 30


def test_the_demo_leaves_a_users_own_files_alone(tmp_path):
    (tmp_path / "ct.h5").write_text("a night's work")
    assert main(["demo", "-o", str(tmp_path)]) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["a night's work"]
