"""`poolmgr keygen` writes a CURVE key pair."""

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo, echo_json, write_errors


@options.examples("poolmgr keygen keys/domain")
@click.command("keygen")
@click.argument("name")
@options.as_json
def command(name: str, as_json: bool) -> None:
    """Make a CURVE key pair, which encrypts calls over TCP.

    NAME.key is public. NAME.key_secret is private, and a domain names its own in CURVEKEY. To admit a
    client, copy its .key file into the domain's CURVECLIENTS folder.
    """
    from poolmgr.wire.keys import write_keys

    with write_errors():
        public, secret = write_keys(name)
    if as_json:
        echo_json({"public": public, "secret": secret})
    else:
        echo(f"wrote {public} (public) and {secret} (keep it secret)")
