"""Secrets. The file says only where one is, and it is fetched each time that it is needed."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from poolmgr.errors import Error


@dataclass(frozen=True)
class Secret:
    env: str | None = None
    file: str | None = None
    text: str = field(default="", repr=False)  # only a webhook's address may be in the batch file itself

    def reveal(self) -> str:
        if self.env:
            if not os.environ.get(self.env):
                raise Error(f"the variable {self.env} is not set; put it in the server's ENVFILE")
            return os.environ[self.env]
        try:
            return Path(self.file).read_text("utf-8-sig").strip("\r\n") if self.file else self.text
        except (OSError, UnicodeError) as error:
            raise Error(f"cannot read {self.file}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None


def trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Error(f"cannot use the ca_file {ca_file}: {error.strerror}") from None
