"""Real servers finish their accepted work when a command takes away what it needs."""

from support.domains import verdict, wait_for

SOURCE = 'lab SRVID=1 RQADDR=A MAXDISPATCHTHREADS=2 CLOPT="-s NEST,FORWARD"'
TARGET = 'lab SRVID=5 RQADDR=B CLOPT="-s ECHO"'


def test_forwards_and_nested_calls_reach_a_target_that_is_stopped_or_removed(site):
    client = site.boot(f"{SOURCE}\n{TARGET}")
    site.configure(SOURCE)
    for gate, command in (("first", ["shutdown", "-s", "B"]), ("second", ["reload"])):
        site.run("boot", "-s", "B")
        assert client.call("FORWARD", ["ECHO", 0]) == client.call("NEST", [None, "ECHO", 0]) == 0
        pending = [client.submit("NEST", [gate, "ECHO", number]) for number in range(3)]
        pending.append(client.submit("FORWARD", ["ECHO", 3]))
        wait_for(lambda: site.queue("A")["depth"] == 2)
        change = site.start(*command)
        wait_for(lambda: site.servers(state="draining"))
        assert verdict(client.call, "ECHO") == ("TPENOENT", "not_run")
        site.write(gate)
        assert [each.result() for each in pending] == [0, 1, 2, 3] and change.wait() == 0
        assert [server["srvid"] for server in site.servers()] == [1]
