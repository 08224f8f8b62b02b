"""The supervisor's end of its link with the bridge. It is the core's `NetworkShell`."""

from collections.abc import Callable
from typing import Any

from poolmgr.config.settings import BRIDGE
from poolmgr.core.domain import Domain
from poolmgr.core.shell import ServerView, Shell
from poolmgr.core.values import Failure, Phase
from poolmgr.supervisor.requests.server_connections import ServerConnection, ServerConnections
from poolmgr.wire.codec import Header, Malformed, Payload
from poolmgr.wire.headers import RequestOptions
from poolmgr.wire.machines import Advert, MachineState, Signal, read_advert


class Network:
    def __init__(self, domain: Domain, shell: Shell, connections: ServerConnections, version: str) -> None:
        self._domain = domain
        self._machines = domain.machines
        self.is_awaited: Callable[[Any, int | None], bool] = domain.machines.is_awaited
        self._shell = shell
        self._connections = connections
        self._version = version
        self.ops: dict[str, Callable[[ServerConnection, Header, Payload, float], None]] = dict.fromkeys(
            ("returned", "machine", "signal", "event", "namesake", "nats"), self._handle
        )

    def begin(self, now: float) -> None:
        self._domain.begin_network(self, self._version, now)

    def options_to_import(
        self, service: str, header: Header, options: RequestOptions
    ) -> RequestOptions | Failure:
        """Check a request that the bridge has brought from another machine."""
        if "again" not in header:
            refusal = self._machines.why_not_import(
                service, options.route, if_free=bool(header.get("if_free"))
            )
            if refusal:
                return refusal
        return options._replace(passed_on=options.passed_on | header["imported"])

    def advertise(self, bridge: ServerView, advert: Advert) -> None:
        events = self._domain.events
        advert = advert._replace(events=events.local_patterns, subscriptions=events.subscribed_patterns())
        self._connections.tell(bridge, "advert", advert=advert._replace(version=self._version)._asdict())

    def signal(self, bridge: ServerView, machine: str, signal: Signal, key: str, count: int) -> None:
        self._connections.tell(bridge, "signal", machine=machine, signal=signal, key=key, count=count)

    def broadcast(self, bridge: ServerView, event: str, payload: Any) -> None:
        self._connections.tell(bridge, "event", payload, event=event)

    def _handle(self, connection: ServerConnection, header: Header, payload: Payload, now: float) -> None:
        """Pass a message of the bridge to the core. The bridge has checked what came from the network."""
        op, bridge, machines = header["op"], connection.server, self._machines
        if bridge.entry.key != BRIDGE:
            raise Malformed(f"only poolmgr's own server may send {op!r}")
        if op == "returned":
            self._domain.note_returned(
                bridge,
                header["attempt"],
                header["message"],
                begun=header["begun"],
                is_busy=header["busy"],
                now=now,
            )
        elif bridge.phase is not Phase.SERVING:  # its replacement says the same
            return
        elif op == "machine":
            advert = read_advert(header["advert"]) if "advert" in header else None
            machines.note_machine(header["name"], MachineState(header["state"]), advert, now)
        elif op == "signal":
            machines.note_signal(
                header["machine"], Signal(header["signal"]), header["key"], header["count"], now
            )
        elif op == "event":
            self._domain.events.push(header["event"], payload)
        elif op == "namesake":
            machines.has_namesake = header["is_there"]
        elif (problem := header.get("problem")) != machines.problem:
            if problem and not machines.problem:
                self._shell.log("error", "nats_down", f"other machines cannot be reached: {problem}")
            elif not problem:
                self._shell.log("info", "nats_up", "NATS answers again")
            machines.problem = problem
