"""Whether a crashed server comes back, and how soon."""

from dataclasses import dataclass

from poolmgr.config.settings import Restart

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0


def backoff(streak: int) -> float:
    """The delay after `streak` failures in a row. The first costs nothing."""
    if streak <= 1:
        return 0.0
    return min(_LONGEST_DELAY, _FIRST_DELAY * float(1 << min(streak - 2, 16)))


@dataclass
class Lives:
    """Tuxedo's budget: MAXGEN lives in a window of GRACE seconds, which then begins anew."""

    since: float
    generation: int = 1

    def spend(self, rule: Restart, now: float) -> bool:
        """Count a crash; true if another life is allowed."""
        if rule.maxgen is None or rule.grace == 0:
            return True
        if now - self.since >= rule.grace:
            self.since, self.generation = now, 1
        if self.generation >= rule.maxgen:
            return False
        self.generation += 1
        return True
