"""What `ps` shows for poolmgr's processes."""

import os


def set_title(title: str) -> None:
    os.environ["SPT_NOENV"] = "1"  # or the title would overwrite /proc/PID/environ
    import setproctitle

    setproctitle.setproctitle(f"poolmgr: {title}")
    # Python counts threads by splitting /proc/self/stat at spaces. A space in the short name would make
    # it warn, at every fork, that the process is multi-threaded.
    setproctitle.setthreadtitle(f"poolmgr:{title}".replace(" ", "-"))
    del os.environ["SPT_NOENV"]
