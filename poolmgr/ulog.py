"""The ULOG: a plain file for each day, with a line for each message, as Tuxedo's log watchers expect."""

import contextlib
import os
import re
import threading
import time

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write(prefix: str, process: str, text: str) -> None:
    """Later lines of the text are indented, so that none can pass for a message. A failure is ignored."""
    now = time.localtime()
    writer = f"{process}.{os.getpid()}.{threading.get_native_id()}.0"
    tag = f"{time.strftime('%H%M%S', now)}.{os.uname().nodename}!{writer}"
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.rstrip("\n"))
    path, flags = f"{prefix}.{time.strftime('%m%d%y', now)}", os.O_NONBLOCK | os.O_NOFOLLOW
    with (
        contextlib.suppress(OSError),
        open(path, "ab", 0, opener=lambda *how: os.open(how[0], how[1] | flags, 0o640)) as file,
    ):
        file.write(f"{tag}: {text}".replace("\n", "\n\t").encode(errors="backslashreplace") + b"\n")
