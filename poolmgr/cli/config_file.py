"""Loads a domain's .ubb file or template for a command, and reports the problems in it."""

import os
from collections.abc import Sequence

import click

from poolmgr.batch.definitions.loading.from_ubb import load
from poolmgr.cli import options
from poolmgr.client import admin
from poolmgr.config.codec import from_json
from poolmgr.config.settings import NO_INPUTS, Inputs, Settings
from poolmgr.config.templates import is_template
from poolmgr.errors import Error
from poolmgr.runtime.directory import RuntimeDir
from ubb.diagnostics import Severity

template_options = options.combine(
    options.file("--cfg", help="A template's .cfg. Default: the one beside it."),
    click.option(
        "--set",
        "values",
        multiple=True,
        metavar="NAME=VALUE",
        help="Set a template's macro or Section\\Key, or set a flag to y or n. May be repeated.",
    ),
)


def template_inputs(file: str, cfg: str | None, values: Sequence[str]) -> Inputs:
    if (cfg or values) and not is_template(file):
        raise click.UsageError("--cfg and --set are for a template, whose name ends in .ubx.")
    parts = [value.partition("=") for value in values]
    if not all(name.strip() and equals for name, equals, _ in parts):
        raise click.UsageError("--set takes NAME=VALUE; for a flag, NAME=y or NAME=n.")
    return Inputs(
        cfg or None,
        tuple((name.strip(), value) for name, _, value in parts),
        os.environ.get("POOLMGR_MACHINE") or None,
    )


def running_settings(runtime_dir: RuntimeDir) -> tuple[Settings, dict[str, dict[str, float]]]:
    """Return a running domain's settings, and the values from `poolmgr set` under each entry's key."""
    reply = admin.request(runtime_dir, "settings")
    return from_json(Settings, reply["settings"]), reply["overrides"]


def booted_with(runtime_dir: RuntimeDir) -> Inputs:
    """Return the --cfg, --set and --machine that a running domain was booted with."""
    has_any = is_template(runtime_dir.config) or runtime_dir.machine
    return running_settings(runtime_dir)[0].inputs if has_any else NO_INPUTS


def load_or_fail(file: str, consequence: str, inputs: Inputs = NO_INPUTS) -> Settings:
    """Load a file and print its errors and warnings. If it cannot boot, raise an Error that starts with
    `consequence`.
    """
    report = load(file, inputs=inputs)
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
