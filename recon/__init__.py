"""Plug-and-play algorithms, data terms, denoisers and guarantees. Start at `recon.solve.solve`."""
