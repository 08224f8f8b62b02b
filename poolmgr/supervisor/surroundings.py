"""The environment that a server, or its RCMD, runs in."""

import os
import pwd

from poolmgr.config.environment import expand
from poolmgr.config.settings import Launch


def environment(launch: Launch, config: str, address: str) -> dict[str, str]:
    base = dict(os.environ)
    if launch.user is not None:
        account = pwd.getpwnam(launch.user)
        base |= {"USER": account.pw_name, "LOGNAME": account.pw_name, "HOME": account.pw_dir}
    for name in ("POOLMGR_CALLER", "POOLMGR_IDENTITY", "NOTIFY_SOCKET"):  # those of whatever ran `boot`
        base.pop(name, None)
    return expand(base, launch.environment) | {"POOLMGR_CONFIG": config, "POOLMGR_ADDRESS": address}
