"""Simulated scans. `ct` and `mri` work on arrays; `files.simulate` turns images or a full scan into a file."""
