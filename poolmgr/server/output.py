"""A server's standard output and error, as tagged lines in its log."""

from poolmgr.logfile import LogFile, timestamp
from poolmgr.server.notes import MAX_DETAIL
from poolmgr.server.order import Order

_LONGEST_LINE = 2**16


class Output:
    def __init__(self, order: Order, pid: int) -> None:
        self._log = LogFile(order.output, order.log_size)
        self._tag = f"{order.name} {order.group}/{order.srvid} [{pid}]"
        self._partial = b""
        self.tail = b""

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-MAX_DETAIL // 4 :]
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._write(lines)
        if len(self._partial) > _LONGEST_LINE:
            self._end_line()

    def close(self) -> None:
        self._end_line()
        self._log.close()

    def _end_line(self) -> None:
        if self._partial:
            self._write([self._partial])
            self._partial = b""

    def _write(self, lines: list[bytes]) -> None:
        if not lines:
            return
        log = self._log
        start = f"{timestamp()} {self._tag} ".encode(errors="replace")
        if log.write(b"".join(start + line + b"\n" for line in lines)) and log.lost:
            lost, log.lost = log.lost, 0
            log.write(start + b"(%d lines were lost while this log could not be written)\n" % lost)
