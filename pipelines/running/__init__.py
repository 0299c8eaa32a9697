"""A run, from the paths that the user names to published volumes. `api.reconstruct` is the way in."""
