"""What the supervisor tells a template."""

from dataclasses import dataclass

from poolmgr.config.settings import ProcessSpec


@dataclass(frozen=True)
class InheritedFds:
    """The descriptors that a template inherits, and passes to its keepers."""

    channel: int  # to the supervisor
    board: int
    liveness_pipe: int  # reads as closed once the watchdog and the supervisor are both gone
    roll: int  # a lock that keeps the next boot waiting until the keepers are gone too


@dataclass(frozen=True)
class SpawnRequest:
    """Start one server."""

    seat: int
    launch: ProcessSpec
    domain: str
    name: str
    group: str
    grpno: int
    srvid: int
    identity: str  # its routing id: a secret, since it is what makes a peer a server
    caller: str  # marks the calls that it and its children make
    address: str
    output: str
    log_size: int
