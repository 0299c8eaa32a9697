"""Simulated scans. `ct` and `mri` work on arrays; `ct_files` and `mri_files` turn images or full scans into files."""
