"""Whether a crashed server comes back, and how soon."""

from dataclasses import dataclass

from poolmgr.backoff import backoff
from poolmgr.config.settings import Restart

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0


def restart_delay(streak: int) -> float:
    """The delay after `streak` failures in a row. The first costs nothing."""
    return backoff(streak - 1, _FIRST_DELAY, _LONGEST_DELAY)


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
