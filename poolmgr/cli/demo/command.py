"""`poolmgr demo` runs one of the demonstrations in this folder."""

import importlib
import signal

import click

from poolmgr.cli import options


@options.examples("poolmgr demo", "poolmgr demo ledger")
@click.command("demo")
@click.argument("name", type=click.Choice(["pool", "ledger"]), default="pool")
def command(name: str) -> None:
    """Watch a demonstration of a growing pool, or of batch jobs.

    `pool` shows a pool that grows and shrinks under load, and `ledger` posts journals in batch.
    Each takes under half a minute, and leaves nothing behind.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    importlib.import_module(f"poolmgr.cli.demo.{name}").show()
