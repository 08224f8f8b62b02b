"""What `ps` shows for poolmgr's processes."""

import os


def set_title(title: str) -> None:
    os.environ["SPT_NOENV"] = "1"  # or the title would overwrite /proc/PID/environ
    import setproctitle

    setproctitle.setproctitle(f"poolmgr: {title}")
    del os.environ["SPT_NOENV"]
