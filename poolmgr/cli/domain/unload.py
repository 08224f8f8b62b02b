"""`poolmgr unload` prints the effective configuration of a file or of a running domain."""

import click

from poolmgr.cli import options
from poolmgr.cli.config_file import running_settings, template_inputs, template_options
from poolmgr.cli.output import warn
from poolmgr.config.unload import unload_file, unload_settings
from poolmgr.core.overrides import tuned
from poolmgr.runtime.directory import RuntimeDir, find
from ubb.secrets import MASK


@options.examples("poolmgr unload psappsrv.ubx", "poolmgr unload -c app.ubb --secrets > tuned.ubb")
@click.command("unload")
@click.argument("file", required=False, type=options.path)
@options.config
@template_options
@click.option("--secrets", is_flag=True, help="Print passwords too.")
def command(
    file: str | None, config: str | None, cfg: str | None, values: tuple[str, ...], secrets: bool
) -> None:
    """Print the effective configuration as a .ubb file.

    With FILE, print the configuration of that .ubb file or .ubx template. Without it, print the running
    domain's, with the changes of `poolmgr set`. The text can be saved under any name and in any folder.
    """
    if file and config:
        raise click.UsageError("Give FILE for a file, or -c FILE for its running domain, not both.")
    if file:
        text = unload_file(file, template_inputs(file, cfg, values), secrets=secrets)
    elif cfg or values:
        raise click.UsageError("--cfg and --set go with FILE; a running domain has those it was booted with.")
    else:
        text = unload_domain(find(config), secrets=secrets)
    click.echo(text.encode(errors="surrogateescape"), nl=False)  # A .ubb file is UTF-8 in any locale.
    if MASK in text and not secrets:
        warn(f"secrets are shown as {MASK}; --secrets prints them")


def unload_domain(runtime_dir: RuntimeDir, *, secrets: bool = False) -> str:
    """Return a running domain's settings as .ubb text, with its live changes. Its file is not read."""
    settings, overrides = running_settings(runtime_dir)
    entries = [tuned(entry, overrides.get(entry.key, {})) for entry in settings.entries]
    return unload_settings(settings, entries, secrets=secrets)
