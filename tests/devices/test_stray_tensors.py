"""What would fail on a GPU because a tensor is on the wrong device fails here, without one."""

import pytest
import torch

from recon.denoisers.base import denoise
from recon.denoisers.registry import load_denoiser
from tests.devices.jobs import calibrated, every_job, relative_error, run_on, write_scans
from tests.devices.pretend_gpu import DEVICE, PretendGpu


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"), 32)


@every_job
def test_a_job_stays_on_its_device(scans, scan, settings, tmp_path):
    opened = calibrated(scans, scan, settings, tmp_path)
    with PretendGpu():
        found = run_on(DEVICE, opened, settings, iterations=3)
    assert relative_error(found, run_on("cpu", opened, settings, iterations=3)) < 1e-3


@pytest.mark.parametrize(
    "mistake",
    [
        lambda moved: moved + torch.ones(3),
        lambda moved: torch.stack([moved, moved.cpu()]),
        lambda moved: (2 * moved).numpy(),
        lambda moved: torch.ones(3)[moved > 0],
        lambda moved: torch.randn(3, device=moved.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(mistake):
    with PretendGpu(), pytest.raises(RuntimeError, match="device"):
        mistake(torch.ones(3).to(DEVICE))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_default_network_runs_on_true_meta_tensors(dtype):
    images = torch.empty(2, 30, 33, dtype=dtype, device="meta")
    denoised = denoise(load_denoiser("compact", "meta"), images, torch.ones(2, device="meta"))
    assert (denoised.is_meta, denoised.shape, denoised.dtype) == (True, images.shape, dtype)
