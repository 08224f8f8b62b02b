"""Which machine a request goes to, on the core. The test plays the bridge's part."""

import pytest
from support.fake_shell import FakeShell

from poolmgr.core.values import Capabilities
from poolmgr.wire.machines import FORGET, Advert, MachineState, Offer, Signal

RESOURCES = 'DOMAINID d\nNATS "nats://localhost"'


class Network(FakeShell):
    def __init__(self, servers="w RQADDR=Q", services=""):
        self.signals, self.adverts = [], []
        super().__init__(servers, RESOURCES, services)
        self.machines = self.domain.machines
        self.domain.begin_network(self, "1", self.now)

    def _report(self, server):
        return (
            Capabilities(frozenset(), 100, frozenset()) if server.entry.is_system else super()._report(server)
        )

    def advertise(self, bridge, advert):
        self.adverts.append(advert)

    def signal(self, bridge, machine, signal, key, count):
        self.signals.append((machine, signal))

    def hear(self, name, free=1, load=0, depth=0, service="WORK", **fields):
        advert = Advert({service: Offer(free, 1, load, depth, 0.0)}, **fields)
        self.machines.note_machine(name, MachineState.UP, advert, self.now)
        self.advance()

    def give_back(self, call, *, begun):
        bridge = call.request.server
        (attempt,) = [it for it, request in bridge.dispatch.running.items() if request is call.request]
        del self.processes[bridge].running[attempt]
        self.domain.note_returned(bridge, attempt, "no", begun=begun, is_busy=not begun, now=self.now)
        self.advance()


def place(call):
    request = call.request
    if request.server is None:
        return "waits"
    return request.headers["export"].machine if request.server.entry.is_system else "here"


def test_a_request_runs_here_then_on_the_cheapest_free_machine_and_then_waits():
    shell = Network()
    shell.hear("far", netload=100), shell.hear("near"), shell.hear("full", free=0)
    calls = shell.calls(4, takes=1)
    assert list(map(place, calls)) == ["here", "near", "far", "waits"]
    assert shell.signals == [("full", Signal.WANT)]  # The answers of the other two will free their slots.
    shell.machines.note_signal("full", Signal.FREE, "WORK", 1, shell.now)
    assert place(calls[3]) == "full"


def test_a_machine_that_asked_is_told_of_a_free_slot_once():
    shell = Network()
    shell.hear("b", free=0), shell.call(takes=0.1)
    shell.machines.note_signal("b", Signal.WANT, "WORK", 0, shell.now)
    assert not shell.signals
    shell.wait(0.2), shell.call(takes=0.1), shell.wait(0.2)
    assert shell.signals == [("b", Signal.FREE)]


def test_a_request_that_is_given_back_keeps_its_turn_even_in_a_full_queue():
    shell = Network("w RQADDR=Q MAXQUEUE=1")
    shell.hear("b")
    _, moved, later = shell.calls(3, takes=0.5)
    shell.give_back(moved, begun=False)
    shell.wait(2)
    assert moved.verdict == later.verdict == "ok" and moved.ended_at < later.ended_at


@pytest.mark.parametrize(("services", "verdict"), [("", ("TPESYSTEM", "unknown")), ("WORK RETRIES=1", "ok")])
def test_a_request_that_may_have_begun_runs_again_only_under_retries(services, verdict):
    shell = Network(services=services)
    shell.hear("b")
    _, moved = shell.calls(2, takes=0.5)
    shell.give_back(moved, begun=True)
    shell.wait(2)
    assert moved.verdict == verdict


def test_a_machine_of_which_the_bridge_says_nothing_is_lost_and_then_forgotten():
    shell = Network()
    shell.hear("b", free=0, depth=5)
    queue = shell.parts.registry.queues["Q"]
    assert queue.depth == 5
    shell.wait(4)
    assert (shell.machines.others["b"].state, queue.depth) == ("lost", 0)
    shell.wait(FORGET + 1)
    assert not shell.machines.others


def test_a_closing_machine_gets_no_new_work():
    shell = Network()
    shell.hear("b", is_closing=True), shell.hear("c", service="FAR", is_closing=True)
    assert list(map(place, shell.calls(2, takes=1))) == ["here", "waits"]
    assert shell.call("FAR").verdict == ("TPENOENT", "not_run")
