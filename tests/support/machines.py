"""Machines of one domain, booted from one folder with --machine."""

import contextlib
import json

import psutil
import trustme

from poolmgr.client import admin
from support.domains import wait_for


class Machine:
    def __init__(self, site, name):
        self.site, self.name = site, name
        self.home = next(home for home in site.homes if home.machine == name)
        self.client = site.client(self.home.address)

    def run(self, *words, **options):
        return self.site.run(*words, "--machine", self.name, **options)

    def status(self):
        return admin.request(self.home, "status")

    def states(self):
        return {it["name"]: it["state"] for it in self.status()["machines"]}

    def events(self, *kinds):
        with open(f"{self.home.state_dir}/events.jsonl") as file:
            return [it for it in map(json.loads, file.read().split("\n")[:-1]) if it["event"] in kinds]

    def bridge(self):
        return next(it["pid"] for it in self.status()["system"] if it["name"] == "poolmgr.bridge")

    def processes(self):
        return self.site.processes(TEST_MACHINE=self.name)

    def signal(self, *actions):
        """Applies each action to every process before the next."""
        processes = self.processes()
        for action in actions:
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    action(process)

    def kill(self):
        while self.processes():
            self.signal(psutil.Process.suspend, psutil.Process.kill)


def boot(site, *names, file="app.ubb", inside=lambda name: (), **environment):
    """Boots them together, and waits until each sees the rest. `inside` gives the words to put first."""
    children = []
    for name in names:
        env, program = site.env | {"TEST_MACHINE": name} | environment, [*inside(name), *site.program]
        children.append(site.start("boot", file, "--machine", name, env=env, program=program))
    for child in children:
        output = child.communicate(timeout=60)
        assert child.returncode == 0, output
    machines = [Machine(site, name) for name in names]
    for machine in machines:
        wait_for(lambda machine=machine: all(machine.states().get(name) == "up" for name in names))
    return machines


def secured(folder, address):
    """The options of a nats-server with TLS and a password. Its authority is `ca.pem`."""
    authority, key, certificate = trustme.CA(), folder / "key.pem", folder / "server.pem"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (issued := authority.issue_cert(address)).private_key_pem.write_to_path(key)
    issued.cert_chain_pems[0].write_to_path(certificate)
    return "--tls", f"--tlscert={certificate}", f"--tlskey={key}", "--user=shop", "--pass=hunter2x"
