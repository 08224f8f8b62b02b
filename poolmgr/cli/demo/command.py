"""`poolmgr demo` runs one of the demonstrations in this folder."""

import importlib
import signal

import click

from poolmgr.cli import options


@options.examples("poolmgr demo", "poolmgr demo ledger")
@click.command("demo")
@click.argument("name", type=click.Choice(["pool", "ledger", "machines"]), default="pool")
def command(name: str) -> None:
    """Watch a demonstration of a pool, of batch jobs, or of several machines.

    `pool` shows a pool that grows and shrinks under load, and `ledger` posts journals in batch.
    `machines` shows three that share a burst and survive a kill; it needs nats-server.
    Each takes under half a minute, and leaves nothing behind.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    importlib.import_module(f"poolmgr.cli.demo.{name}").show()
