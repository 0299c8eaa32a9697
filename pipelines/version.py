"""The installed version, as outputs record it and as workers must match it."""

from importlib.metadata import version

SOFTWARE = f"pnp-recon {version('pnp-recon')}"
