"""Reading a file that is about to be booted or reloaded."""

import click

from poolmgr.batch.definitions.domain import load
from poolmgr.config.settings import Settings
from poolmgr.errors import Error
from ubb.diagnostics import Severity


def checked(file: str, consequence: str) -> Settings:
    """Prints the errors and warnings."""
    report = load(file)
    for diagnostic in report.diagnostics:
        if diagnostic.severity is not Severity.NOTE:
            click.echo(diagnostic.render(), err=True)
    if report.settings is None:
        faulty = next(found.file for found in report.diagnostics if found.severity is Severity.ERROR)
        raise Error(f"{consequence}: {'the file' if faulty == file else faulty} has errors")
    for diagnostic in report.diagnostics:
        if diagnostic.blocks_boot:
            raise Error(f"{consequence}: {diagnostic.message}")
    return report.settings
