"""Reads where notices and reports go: `users`, `roles`, `mail`, each `notify`, and `report_nodes`."""

from typing import Any

from poolmgr.batch.definitions.loading.model_reader import ModelReader, field_types, field_types_except
from poolmgr.batch.definitions.model.delivery import (
    Address,
    AddressBook,
    Mail,
    Recipient,
    ReportNode,
    Secret,
    User,
)
from poolmgr.config.yaml_tree import Node

_MAIL = field_types(Mail, "host", "port", "tls", "user", "timeout")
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
_SECRETS, _PATHS = ("password", "viewer_password"), ("path", "ca_file", "certificate", "key")
_REPORT_NODE = field_types_except(ReportNode, "name", *_SECRETS, *_PATHS)


def address_book(
    reader: ModelReader, users: dict[str, Node], roles: dict[str, Node], mail: Node | None
) -> AddressBook:
    return AddressBook(
        {name: _user(reader, node, mailing=mail is not None) for name, node in users.items()},
        {name: reader.references(node, "recipient") for name, node in roles.items()},
        _mail(reader, mail) if mail else Mail(),
    )


def recipients(reader: ModelReader, node: Node | None, events: Any) -> tuple[Recipient, ...]:
    """Return the recipients under `notify`, without those that are disabled."""
    found = []
    for item in reader.items(node):
        fields = reader.fields(item.labelled("a recipient"), ["user", "role", "on", "disabled"])
        kind = reader.one_of(fields, "user", "role")
        name = reader.reference(fields[kind], "role" if kind == "role" else "recipient") if kind else None
        on = tuple(filter(None, (reader.value(event, events) for event in reader.words(fields.get("on")))))
        if kind and name and not reader.value(fields.get("disabled"), bool):
            found.append(Recipient(**{kind: name}, on=on if "on" in fields else ("error",)))
    return tuple(found)


def _user(reader: ModelReader, node: Node, *, mailing: bool) -> User:
    fields = reader.fields(node, ["email", "webhook", "ca_file"])
    email, hook = fields.get("email"), fields.get("webhook")
    if not (email or hook or fields.mistyped):
        reader.error(node.head, f"{node.name} needs `email` or `webhook`", "add one, or both")
    if email and not mailing:
        fix = "add mail: {host: NAME, from: ADDRESS}"
        reader.error(email.head, "there is no server to send mail through", fix)
    if (ca_file := fields.get("ca_file")) and email and not (hook or fields.mistyped):
        reader.error(ca_file.head, "a user's `ca_file` is for a `webhook`", "move it to `mail`")
    written = hook and hook.text.startswith(("http://", "https://")) and Secret(text=hook.text)
    return User(reader.value(email, Address), written or reader.secret(hook), reader.path(ca_file))


def _mail(reader: ModelReader, node: Node) -> Mail:
    fields = reader.fields(node, [*_MAIL, "from", "password", "ca_file"])
    values = reader.values(fields, _MAIL)
    reader.one_of(fields, "from")
    reader.all_or_none(fields, "user", "password")
    if "password" in fields and values.get("tls") == "off":
        reader.warning(fields["tls"].span, "the password will be sent in the clear", "remove `tls`")
    return Mail(
        **values,
        sender=reader.value(fields.get("from"), Address) or Mail.sender,
        password=reader.secret(fields.get("password")),
        ca_file=reader.path(fields.get("ca_file")),
    )


def report_node(reader: ModelReader, name: str, node: Node) -> ReportNode:
    fields = reader.fields(node, [*_COMMON, *_OWN_KEYS["https"]])
    values = reader.values(fields, _REPORT_NODE)
    if "protocol" in fields.keys() - values.keys() or "protocol" in fields.mistyped:
        return ReportNode(name=name)
    protocol = values.get("protocol", ReportNode.protocol)
    for key, value in fields.items():
        if key not in (*_COMMON, *_OWN_KEYS[protocol]):
            owners = " or ".join(each for each, keys in _OWN_KEYS.items() if key in keys)
            fix = f"remove it, or set `protocol` to {owners}"
            reader.error(value.head, f"`{key}` is not for {protocol}", fix)
    reader.one_of(fields, "path" if protocol == "directory" else "host")
    reader.all_or_none(fields, "user", "password")
    reader.all_or_none(fields, "viewer_user", "viewer_password")
    values |= {key: reader.secret(fields.get(key)) for key in _SECRETS}
    reader.all_or_none(fields, "certificate", "key")
    values |= {key: reader.path(fields.get(key)) for key in _PATHS}
    if protocol.startswith("ftp"):
        values["path"] = reader.value(fields.get("path"), str)
    values.setdefault("port", _PORTS.get(protocol, 0))
    return ReportNode(name=name, **values)
