"""Report nodes, which are the repositories that reports are posted to."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from poolmgr.batch.definitions.model.secrets import Secret
from poolmgr.batch.definitions.model.values import Bytes, Host, Port, Span, matching
from ubb.values import Invalid

_Site = Annotated[
    str,
    matching(
        r"[_-]*[A-Za-z0-9][A-Za-z0-9_-]*", "is not the name of a site", "use ASCII letters, digits, _ and -"
    ),
]


def _url(text: str) -> str:
    if not text.startswith(("http://", "https://", "file://")) or "@" in text:
        raise Invalid("is not a web address without a login", "write such as https://host/psreports/ps")
    return text.rstrip("/")


@dataclass(frozen=True, kw_only=True)
class ReportNode:
    name: str
    protocol: Literal["http", "https", "ftp", "ftps", "directory"] = "http"
    url: Annotated[str, AfterValidator(_url)] | None = None
    path: str | None = None  # of the repository: here, on the FTP server, or on the receiver's host
    host: Host = "localhost"
    port: Port = 0
    user: str | None = None
    password: Secret | None = None
    viewer_user: str | None = None
    viewer_password: Secret | None = None
    timeout: Span = 60
    site: _Site = "ps"
    chunk_threshold: Bytes = 2**20  # the largest body that nginx takes by default
    chunk_size: Bytes = 2**20
    ca_file: str | None = None
    certificate: str | None = None
    key: str | None = None

    @property
    def origin(self) -> str:
        return f"{self.protocol}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def address_of(self, instance: int) -> str:
        """Where a report can be viewed."""
        if self.url or self.protocol.startswith("http"):
            return f"{self.url or f'{self.origin}/psreports/{self.site}'}/{instance}/"
        if self.protocol == "directory":
            return f"{self.path}/{instance}/"
        return "/".join(filter(None, (self.origin, (self.path or "").strip("/"), f"{instance}/")))
