"""Three bridges on a given clock, over a seeded network that loses, delays and repeats their messages."""

import heapq
import itertools
import random
from collections import Counter

import pytest
from msgpack import packb, unpackb

from poolmgr.bridge import channel
from poolmgr.bridge.peers import EVERYONE, Peers
from poolmgr.wire.machines import Advert

STEP, PIECE = 0.01, 40


class Machine:
    def __init__(self, world, name):
        self.world, self.name, self.up = world, name, set()
        self.restart()

    def restart(self):
        """What the old bridge had sent is unknown, as its supervisor would say."""
        world = self.world
        for number in [n for n, owner in world.open.items() if owner is self]:
            world.end(number, "unknown")
        self.id = f"{self.name}{next(world.serials)}"
        self.peers = Peers(self.id, self.name, self, lambda to, it: world.publish(self, to, it), world.now)
        self.peers.note_connection(PIECE, world.now)
        self.peers.advertise(Advert()._asdict(), world.now)

    def note_machine(self, name, state, advert):
        (self.up.add if state == "up" else self.up.discard)(name)

    def note_request(self, incoming, header, payload):
        number, peers = header["id"], self.peers
        assert payload == self.world.payloads[number]
        self.world.runs[number] += 1
        self.world.later(0.3, lambda: peers.answer(incoming, {"id": number}, payload[::-1], self.world.now))

    def note_answer(self, number, header, payload):
        assert payload[::-1] == self.world.payloads[number]
        self.world.end(number, "answered")
        return True

    def note_returned(self, number, message, *, may_have_begun):
        self.world.end(number, "unknown" if may_have_begun else "not_run")

    def note_closed(self, incoming):
        pass


class World:
    def __init__(self, seed):
        self.random, self.now, self.serials, self.agenda = random.Random(seed), 0.0, itertools.count(), []
        self.faults, self.cut_off = 0.0, None
        self.payloads, self.open, self.endings, self.runs = {}, {}, {}, Counter()
        self.machines = []
        self.machines += [Machine(self, name) for name in "abc"]

    def later(self, most, action):
        heapq.heappush(self.agenda, (self.now + most * self.random.random(), next(self.serials), action))

    def publish(self, sender, to, message):
        data = packb(message)

        def deliver(machine):
            if to in (EVERYONE, machine.id) and machine.peers.max_piece:
                machine.peers.receive(unpackb(data), self.now)

        for machine in self.machines:
            if machine is not sender and self.cut_off not in (sender, machine):
                is_faulty = self.random.random() < self.faults
                for delay in self.random.choice([(), (8,), (0.05,), (0, 0), (0, 8)]) if is_faulty else (0,):
                    self.later(delay, lambda machine=machine: deliver(machine))

    def end(self, number, ending):
        del self.open[number]  # This fails if the call has ended before.
        self.endings[number] = ending

    def call(self):
        sender, receiver = self.random.sample(self.machines, 2)
        number = next(self.serials)
        self.payloads[number], self.open[number] = (
            self.random.randbytes(self.random.randrange(4 * PIECE)),
            sender,
        )
        sender.peers.call(receiver.name, number, {"service": "S"}, self.payloads[number], self.now)
        return number

    def disturb(self):
        machine, fault = self.random.choice(self.machines), self.random.choice(["restart", "split", "nats"])
        if fault == "restart":
            machine.restart()
        elif fault == "split":
            self.cut_off = machine
            self.later(5, lambda: setattr(self, "cut_off", None))
        else:
            machine.peers.note_connection(0, self.now)
            self.later(3, lambda: machine.peers.note_connection(PIECE, self.now))

    def run(self, seconds, calls=0.0):
        for step in range(round(seconds / STEP)):
            self.now += STEP
            if self.random.random() < calls:
                self.call()
            if self.random.random() < self.faults / 10:
                self.disturb()
            for machine in self.machines if step % 10 == 0 else ():
                machine.peers.tick(self.now)
            while self.agenda and self.agenda[0][0] <= self.now:
                heapq.heappop(self.agenda)[2]()


def check(seed):
    world = World(seed)
    world.run(1)
    world.faults = 0.02
    world.run(30, calls=0.3)
    world.faults = 0
    world.run(15)
    assert not world.open
    for number, ending in world.endings.items():
        assert world.runs[number] in {"answered": (1,), "not_run": (0,), "unknown": (0, 1)}[ending]
    assert all(len(machine.up) == 2 for machine in world.machines)
    healed = [world.call() for _ in range(20)]
    world.run(1)
    assert {world.endings[number] for number in healed} == {"answered"}
    return Counter(world.endings.values())


def test_every_call_ends_once_and_runs_only_as_its_ending_says():
    assert sum(map(check, range(8)), Counter()).keys() == {"answered", "not_run", "unknown"}


@pytest.mark.soak
def test_many_seeds():
    print(sum(map(check, range(8, 200)), Counter()))


def test_the_simulation_notices_a_bridge_that_takes_a_repeated_frame(monkeypatch):
    receive = channel.Channel.receive

    def forgetful(self, frame, now):
        return receive(self, frame._replace(serial=max(frame.serial, self._frames_in)), now)

    monkeypatch.setattr(channel.Channel, "receive", forgetful)
    with pytest.raises(AssertionError):
        check(0)


def test_a_silent_machine_is_lost_within_three_seconds():
    world = World(0)
    world.run(2)
    world.cut_off = world.machines[2]
    world.run(2.8)
    assert [machine.up for machine in world.machines] == [{"b"}, {"a"}, set()]
