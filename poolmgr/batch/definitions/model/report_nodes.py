"""The `report_nodes` section."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from poolmgr.batch.definitions.loading.reader import Reader, kinds
from poolmgr.batch.definitions.loading.tree import Node
from poolmgr.batch.definitions.model.secrets import Secret, secret
from poolmgr.batch.definitions.model.values import Bytes, Host, Port, Span
from ubb.values import Invalid

_PORTS = {"http": 80, "https": 443, "ftp": 21, "ftps": 21}
_REMOTE = ("host", "port", "user", "password", "timeout")
_HTTP = (*_REMOTE, "site", "chunk_threshold", "chunk_size", "viewer_user", "viewer_password")
_OWN_KEYS = {
    "directory": (),
    "ftp": _REMOTE,
    "ftps": (*_REMOTE, "ca_file"),
    "http": _HTTP,
    "https": (*_HTTP, "ca_file", "certificate", "key"),
}
_COMMON = ("protocol", "url", "path")


def _site(text: str) -> str:
    if not (text.isascii() and text.replace("_", "").replace("-", "").isalnum()):
        raise Invalid("is not the name of a site", "use ASCII letters, digits, _ and -")
    return text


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
    site: Annotated[str, AfterValidator(_site)] = "ps"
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


_VALUES = kinds(
    ReportNode,
    "protocol",
    "url",
    "host",
    "port",
    "user",
    "viewer_user",
    "timeout",
    "site",
    "chunk_threshold",
    "chunk_size",
)


def report_node(reader: Reader, name: str, node: Node) -> ReportNode:
    fields = reader.fields(node, [*_COMMON, *_OWN_KEYS["https"]])
    values, given = reader.values(fields, _VALUES), fields.given
    if "protocol" in given.keys() - values.keys() or "protocol" in fields.doubtful:
        return ReportNode(name=name)
    protocol = values.get("protocol", ReportNode.protocol)
    for key, value in given.items():
        if key not in (*_COMMON, *_OWN_KEYS[protocol]):
            owners = " or ".join(each for each, keys in _OWN_KEYS.items() if key in keys)
            reader.findings.error(
                value.head, f"`{key}` is not for {protocol}", f"remove it, or set `protocol` to {owners}"
            )
    reader.one_of(fields, "path" if protocol == "directory" else "host")
    reader.together(fields, "user", "password")
    reader.together(fields, "viewer_user", "viewer_password")
    values |= {key: secret(reader, given.get(key)) for key in ("password", "viewer_password")}
    reader.together(fields, "certificate", "key")
    values |= {key: reader.path(given.get(key)) for key in ("path", "ca_file", "certificate", "key")}
    if protocol.startswith("ftp"):
        values["path"] = reader.value(given.get("path"), str)
    values.setdefault("port", _PORTS.get(protocol, 0))
    return ReportNode(name=name, **values)
