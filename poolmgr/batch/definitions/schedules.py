"""When things happen. Instants are seconds since the epoch."""

from collections.abc import Iterator

from poolmgr.batch.definitions.values import Model, Span, Zone


class Schedule(Model):
    every: Span | None = None
    zone: Zone | None = None

    def instants(self, after: float) -> Iterator[float]:
        """Strictly increasing, and all later than `after`. It ends if the schedule does."""
        assert self.every
        step = int(after // self.every)
        while True:
            step += 1
            if step * self.every > after:
                yield step * self.every


class Hours(Model):
    """One stretch of an agent's operation times, written as `mon-fri 08:00-17:00`."""

    days: tuple[int, ...]  # on which it opens; Monday is 0
    opens: int  # minutes after midnight
    closes: int  # the next day, if that is not after it opens

    def covers(self, instant: float, zone: str | None) -> bool:
        raise NotImplementedError
