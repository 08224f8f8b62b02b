"""`poolmgr keygen`."""

import click

from poolmgr.cli import options
from poolmgr.cli.output import echo, echo_json
from poolmgr.errors import Error


@click.command("keygen")
@click.argument("name")
@options.as_json
def command(name: str, as_json: bool) -> None:
    """Make a CURVE key pair, for a domain or a client that uses TCP.

    NAME.key is public. NAME.key_secret stays with its owner: a domain names it in CURVEKEY. A client is
    let in by copying its .key file into the domain's CURVECLIENTS folder.

    \b
    Example:
      poolmgr keygen keys/domain
    """
    from poolmgr.wire.keys import write_keys

    try:
        public, secret = write_keys(name)
    except OSError as error:
        raise Error(f"cannot write {error.filename}: {error.strerror}") from None
    if as_json:
        echo_json({"public": public, "secret": secret})
    else:
        echo(f"wrote {public} (public) and {secret} (keep it secret)")
