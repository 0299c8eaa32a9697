"""`recon bench`: timed runs over datasets, algorithms, denoisers and worker counts."""
