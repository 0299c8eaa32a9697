"""Where tasks run: this process, a local Dask cluster or the user's own. It knows nothing of scans."""
