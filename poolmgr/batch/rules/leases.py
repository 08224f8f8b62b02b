"""When silence means death.

After a database outage every heartbeat is old. So an agent counts only the silence that it has been there
to hear.
"""


class FailureDetector:
    """One agent's unbroken run of cycles, by the database's clock."""

    def __init__(self) -> None:
        self._since = self._last = float("-inf")

    def touch(self, now: float, heartbeat: float) -> None:
        if not 0 <= now - self._last <= 2 * heartbeat:
            self._since = now
        self._last = now

    def lose(self) -> None:
        self._last = float("-inf")

    def expired(self, beat: float, lease: float) -> bool:
        return self._last - max(beat, self._since) > lease
