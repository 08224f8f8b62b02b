"""Machines of one domain, booted from one folder with --machine."""

import base64
import contextlib
import json
import os

import nkeys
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


def with_accounts(folder):
    """The options of a nats-server that admits only the user of `shop.creds`."""
    kinds = nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER
    seeds = [nkeys.encode_seed(os.urandom(32), kind) for kind in kinds]
    operator, account, user = map(nkeys.from_seed, seeds)

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def token(issuer, subject, kind, **terms):
        claims = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
        parts = (
            {"typ": "JWT", "alg": "ed25519-nkey"},
            claims | {"nats": {"type": kind, "version": 2, **terms}},
        )
        text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (text + b"." + encoded(issuer.sign(text))).decode()

    unlimited = {"subs": -1, "data": -1, "payload": -1}
    blocks = {"NATS USER JWT": token(account, user, "user", **unlimited), "USER NKEY SEED": seeds[2].decode()}
    text = "".join(f"-----BEGIN {name}-----\n{it}\n------END {name}------\n\n" for name, it in blocks.items())
    (folder / "shop.creds").write_text(text)
    known = {
        account.public_key.decode(): token(operator, account, "account", limits=unlimited | {"conn": -1})
    }
    settings = {
        "operator": token(operator, operator, "operator"),
        "resolver": "MEMORY",
        "resolver_preload": known,
    }
    (folder / "nats.conf").write_text(json.dumps(settings, indent=1))
    return "-c", str(folder / "nats.conf")
