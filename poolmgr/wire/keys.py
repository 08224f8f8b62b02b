"""Reads and writes CURVE keys, in ZeroMQ's format of certificate files."""

import os
from typing import NamedTuple

import zmq
from zmq.utils import z85


class Keys(NamedTuple):
    public: bytes
    secret: bytes | None

    def __repr__(self) -> str:
        return f"Keys({self.public!r})"


def read_keys(path: str | os.PathLike[str], *, secret: bool = False) -> Keys:
    """Read a key file. Raises ValueError, with a message that never quotes the file's contents."""
    from zmq.auth.certs import load_certificate

    try:
        keys = Keys(*load_certificate(path))
        valid = all(len(key) == 40 and z85.decode(key) for key in keys if key is not None)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or 'there is no such file'}") from None
    except (ValueError, KeyError, IndexError, OverflowError):
        valid = False
    if not valid:
        raise ValueError(f"{path} is not a key file; `poolmgr keygen` makes them")
    if secret and keys.secret is None:
        raise ValueError(f"{path} holds only a public key; name the .key_secret file")
    return keys


def write_keys(stem: str) -> tuple[str, str]:
    """Write a new key pair, and return the public and the secret file's paths. No file is replaced."""
    public, secret = (key.decode() for key in zmq.curve_keypair())
    text = f'curve\n    public-key = "{public}"\n'
    files = {
        f"{stem}.key": (0o644, text),
        f"{stem}.key_secret": (0o600, f'{text}    secret-key = "{secret}"\n'),
    }
    for path in files:
        if os.path.lexists(path):
            raise FileExistsError(0, "it exists already", path)
    os.makedirs(os.path.dirname(stem) or ".", exist_ok=True)
    for path, (mode, content) in files.items():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            file.write(content)
    return f"{stem}.key", f"{stem}.key_secret"
