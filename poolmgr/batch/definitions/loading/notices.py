"""The `users`, `roles` and `mail` sections, and each `notify`."""

from typing import Any

from poolmgr.batch.definitions.loading.reader import Reader, kinds
from poolmgr.batch.definitions.loading.tree import Node
from poolmgr.batch.definitions.model.notices import Address, AddressBook, Mail, Recipient, User
from poolmgr.batch.definitions.model.secrets import Secret, secret

_MAIL = kinds(Mail, "host", "port", "tls", "user", "timeout")


def address_book(
    reader: Reader, users: dict[str, Node], roles: dict[str, Node], mail: Node | None
) -> AddressBook:
    return AddressBook(
        {name: _user(reader, node, mailing=mail is not None) for name, node in users.items()},
        {name: reader.references(node, "recipient") for name, node in roles.items()},
        _mail(reader, mail) if mail else Mail(),
    )


def recipients(reader: Reader, node: Node | None, events: Any) -> tuple[Recipient, ...]:
    """Without those that are disabled."""
    found = []
    for item in reader.items(node):
        fields = reader.fields(
            Node(item.value, item.span, key=Node("a recipient", item.span)),
            ["user", "role", "on", "disabled"],
        )
        kind, given = reader.one_of(fields, "user", "role"), fields.given
        name = reader.reference(given[kind], "role" if kind == "role" else "recipient") if kind else None
        on = tuple(filter(None, (reader.value(event, events) for event in reader.words(given.get("on")))))
        if kind and name and not reader.value(given.get("disabled"), bool):
            found.append(Recipient(**{kind: name}, on=on if "on" in given else ("error",)))
    return tuple(found)


def _user(reader: Reader, node: Node, *, mailing: bool) -> User:
    fields = reader.fields(node, ["email", "webhook", "ca_file"])
    email, hook = fields.given.get("email"), fields.given.get("webhook")
    if not (email or hook or fields.doubtful):
        reader.findings.error(node.head, f"{node.name} needs `email` or `webhook`", "add one, or both")
    if email and not mailing:
        reader.findings.error(
            email.head, "there is no server to send mail through", "add mail: {host: NAME, from: ADDRESS}"
        )
    if (ca_file := fields.given.get("ca_file")) and email and not (hook or fields.doubtful):
        reader.findings.error(ca_file.head, "a user's `ca_file` is for a `webhook`", "move it to `mail`")
    written = hook and hook.text.startswith(("http://", "https://")) and Secret(text=hook.text)
    return User(reader.value(email, Address), written or secret(reader, hook), reader.path(ca_file))


def _mail(reader: Reader, node: Node) -> Mail:
    fields = reader.fields(node, [*_MAIL, "from", "password", "ca_file"])
    values, given = reader.values(fields, _MAIL), fields.given
    reader.one_of(fields, "from")
    reader.together(fields, "user", "password")
    if "password" in given and values.get("tls") == "off":
        reader.findings.warning(given["tls"].span, "the password will be sent in the clear", "remove `tls`")
    return Mail(
        **values,
        sender=reader.value(given.get("from"), Address) or Mail.sender,
        password=secret(reader, given.get("password")),
        ca_file=reader.path(given.get("ca_file")),
    )
