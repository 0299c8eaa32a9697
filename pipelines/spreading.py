"""A few slices that stand for a volume."""


def spread(count: int, at_most: int) -> list[int]:
    """Up to `at_most` indices, evenly spread over `range(count)` and away from its often empty ends."""
    chosen = min(count, at_most)
    return [(2 * part + 1) * count // (2 * chosen) for part in range(chosen)]
