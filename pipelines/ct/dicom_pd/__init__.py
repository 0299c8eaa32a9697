"""DICOM-CT-PD: a clinical scanner's projections, one file for each view, rebinned to parallel-beam slices."""
