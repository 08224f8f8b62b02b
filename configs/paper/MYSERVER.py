import os
import time

import poolmgr


@poolmgr.service
def WORK(seconds: float | str) -> str:
    time.sleep(float(seconds))
    return f"server {os.environ['POOLMGR_SRVID']} worked for {seconds} s"
