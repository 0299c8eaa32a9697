"""Settings of where a run computes and what it writes."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pipelines.settings.base import SettingsGroup


class OutputSettings(SettingsGroup):
    format: Literal["hdf5", "nifti", "dicom"] | None = Field(None, description="default: from the output's ending")
    overwrite: bool = Field(False, description="replace an existing output")
    anonymize: bool = Field(False, description="leave patient and study identifiers out of DICOM output")
    reference: Path | None = Field(None, description="true images; adds PSNR and SSIM to the report")


class ClusterSettings(SettingsGroup):
    workers: int | None = Field(None, ge=1, description="local worker processes (default: one a core or GPU)")
    scheduler: str | None = Field(None, description="address or scheduler file of a running Dask cluster")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="where to compute")
