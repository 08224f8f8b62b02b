"""Says how long to wait before trying again. It imports nothing, so any layer may use it."""


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the delay after so many failures in a row.

    There is no delay without a failure. The delay starts at `first`, and doubles up to `longest`.
    """
    return min(longest, first * 2.0 ** min(failures - 1, 64)) if failures > 0 else 0.0
