"""Who is told of what, and how they are reached."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from poolmgr.batch.definitions.model.secrets import Secret
from poolmgr.batch.definitions.model.values import Host, Model, Name, Port, Span
from ubb.values import Invalid

AgentEvent = Literal["error", "started", "down", "suspended"]
TaskEvent = Literal["success", "warning", "error"]


def _address(text: str) -> str:
    name, _, host = text.rpartition("@")
    if not (name and host and text.isprintable()) or set(text) & set(' ,;:<>"()[]\\'):
        raise Invalid("is not one mail address", "write such as sam@example.com")
    return text


Address = Annotated[str, Field(max_length=254), AfterValidator(_address)]


class Recipient(Model):
    user: Name | None = None
    role: Name | None = None
    on: tuple[str, ...] = ()


@dataclass(frozen=True)
class User:
    email: Address | None = None
    webhook: Secret | None = None
    ca_file: str | None = None


@dataclass(frozen=True, kw_only=True)
class Mail:
    host: Host = "localhost"
    port: Port | None = None
    tls: Literal["starttls", "implicit", "off"] = "starttls"
    ca_file: str | None = None
    user: str | None = None
    password: Secret | None = None
    sender: Address = "poolmgr@localhost"
    timeout: Span = 30


@dataclass(frozen=True)
class AddressBook:
    users: dict[str, User] = field(default_factory=dict)
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    mail: Mail = field(default_factory=Mail)
