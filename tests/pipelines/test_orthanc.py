"""A round trip through a real archive, started here on loopback."""

import io
import json
import os
import shutil
import socket
import subprocess
import time
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pydicom
import pytest
from PIL import Image

from pipelines.images import read_images
from pipelines.scan import VolumeGeometry
from pipelines.writers import dicom
from tests.pipelines.image_files import PATIENT, body, volume_of, write_slice

ORTHANC = shutil.which("Orthanc", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
pytestmark = pytest.mark.skipif(not ORTHANC, reason="Orthanc is not installed")


@pytest.fixture
def archive(tmp_path):
    """A function that sends one request to a fresh Orthanc, which answers no other machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "HttpPort": port,
        "HttpBindAddresses": ["127.0.0.1"],  # older versions ignore this, and rely on the next line
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "HttpThreadsCount": 2,
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))

    def request(route, content=None):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{route}", content, timeout=60) as answer:
            return json.load(answer) if "json" in answer.headers["Content-Type"] else answer.read()

    log = tmp_path / "orthanc.log"
    with subprocess.Popen([ORTHANC, f"--logfile={log}", tmp_path / "orthanc.json"]) as server:
        try:
            deadline = time.monotonic() + 60
            while not (log.exists() and "Orthanc has started" in log.read_text()):
                assert server.poll() is None and time.monotonic() < deadline, "Orthanc did not start"
                time.sleep(0.05)
            yield request
        finally:
            server.kill()


def test_series_join_their_study_and_come_back_unchanged(tmp_path, archive):
    images = np.stack([body(shift=shift) for shift in range(3)]).round()
    for level, image in enumerate(images):
        write_slice(tmp_path / "scanner" / f"{level}.dcm", image, 2 * level)
    source = read_images(tmp_path / "scanner")
    dicom.write(volume_of(images + 7, geometry=source.info.geometry, tags=source.exam_tags()), tmp_path / "ct")
    magnitudes = volume_of((images + 1000) * 1e-8, "MR", "a.u.", VolumeGeometry(), tags=PATIENT, anonymize=True)
    dicom.write(magnitudes, tmp_path / "mr")
    stored = {
        name: [archive("instances", file.read_bytes()) for file in sorted((tmp_path / name).iterdir())]
        for name in ("scanner", "ct", "mr")
    }

    scanner, ours, anonymous = (answers[0] for answers in stored.values())
    assert ours["ParentStudy"] == scanner["ParentStudy"] and ours["ParentSeries"] != scanner["ParentSeries"]
    assert anonymous["ParentPatient"] != scanner["ParentPatient"]
    ordered = archive(f"series/{ours['ParentSeries']}/ordered-slices")
    assert ordered["Type"] == "Volume"
    returned = [pydicom.dcmread(io.BytesIO(archive(route.lstrip("/")))) for route in ordered["Dicom"]]
    np.testing.assert_array_equal([dataset.pixel_array for dataset in returned], images + 7)
    assert returned[0].PatientName == PATIENT["PatientName"]
    shown = np.asarray(Image.open(io.BytesIO(archive(f"instances/{anonymous['ID']}/rendered"))).convert("L"))
    assert np.corrcoef(shown.ravel(), images[0].ravel())[0, 1] > 0.99
