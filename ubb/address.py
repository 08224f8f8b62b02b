"""The addresses that LISTEN takes."""

import ipaddress
import re
from typing import NamedTuple

from ubb.values import Number, Type, labelled

_TCP = re.compile(r"tcp://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+|\*):([0-9]+)")


class Tcp(NamedTuple):
    host: str
    port: int

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host in ("localhost", "lo")


class Ipc(NamedTuple):
    path: str


class Address(Type[Tcp | Ipc]):
    def describe(self) -> str:
        return "tcp://host:port or ipc://path"

    def parse(self, text: str) -> Tcp | Ipc:
        if match := _TCP.fullmatch(text):
            return Tcp(match[1], labelled("the port", Number(1, 65535), match[2].lstrip("0") or "0"))
        if text.startswith(("ipc://@", "ipc://*")):
            raise self.refuse("names no file, so PERM could not protect it")
        if text.startswith("ipc://") and text != "ipc://":
            return Ipc(text.removeprefix("ipc://"))
        raise self.refuse("is not an address")
