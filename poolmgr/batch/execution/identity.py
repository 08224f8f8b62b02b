"""The process of an agent or a runner, as others know it from the database."""

import json
import os
import platform
import signal
from typing import NamedTuple

from poolmgr.runtime import linux


class ProcessIdentity(NamedTuple):
    host: str
    machine: str  # where its pids mean something
    domain: str
    process: linux.Process
    keeper: linux.Process  # outlives the process until its descendants have gone too

    @classmethod
    def this(cls) -> "ProcessIdentity":
        domain = os.environ.get("POOLMGR_ADDRESS", "")
        process, keeper = map(linux.Process.of, (os.getpid(), os.getppid()))
        return cls(platform.node(), linux.machine(), domain, process, keeper)

    @classmethod
    def decode(cls, text: str) -> "ProcessIdentity":
        host, machine, domain, process, keeper, *_ = json.loads(text)
        return cls(host, machine, domain, linux.Process(*process), linux.Process(*keeper))

    def encode(self) -> str:
        return json.dumps(self)

    @property
    def is_local(self) -> bool:
        return self.machine == linux.machine()

    def abort(self) -> None:
        """Kill it, in a way that its domain does not count as a crash. Its keeper ends its descendants.

        This cannot hit another run, since a runner that finds its request cancelled or taken away aborts
        itself rather than take the next.
        """
        if (pidfd := self.process.open()) is not None:
            try:
                linux.send_signal(pidfd, linux.SIGABORTED)
                linux.send_signal(pidfd, signal.SIGKILL)  # in case it is frozen, or catches the other
            except PermissionError:  # it is another user's, so its own agent must do this
                pass
            finally:
                os.close(pidfd)
