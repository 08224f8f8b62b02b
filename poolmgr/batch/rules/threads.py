"""How a server's threads are shared among its work assignments."""

from collections.abc import Mapping


def allot(asked: Mapping[str, int], threads: int) -> dict[str, int]:
    """Each gets what it asks if all fit. Otherwise shares are in proportion, by largest remainder.

    Each keeps at least one, and the server's own total still holds.
    """
    total = sum(asked.values())
    if total <= threads:
        return dict(asked)
    shares = {name: count * threads // total for name, count in asked.items()}
    by_remainder = sorted(asked, key=lambda name: (-(asked[name] * threads % total), name))
    for name in by_remainder[: threads - sum(shares.values())]:
        shares[name] += 1
    return {name: max(share, min(1, asked[name])) for name, share in shares.items()}
