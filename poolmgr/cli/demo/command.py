"""`poolmgr demo`."""

import importlib
import signal

import click


@click.command("demo")
@click.argument("name", type=click.Choice(["pool", "ledger"]), default="pool")
def command(name: str) -> None:
    """Watch a pool grow and shrink under load, or a ledger post its journals in batch.

    Each takes under half a minute, and leaves nothing behind.

    \b
    Examples:
      poolmgr demo
      poolmgr demo ledger
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    importlib.import_module(f"poolmgr.cli.demo.{name}").show()
