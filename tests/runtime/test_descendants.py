"""Ending the processes that a subreaper has started."""

SCRIPT = """
import subprocess, psutil
from poolmgr.runtime import descendants, linux

def start():
    shell = subprocess.Popen(["sh", "-c", "setsid sleep 60 & echo $!; wait"], stdout=subprocess.PIPE)
    return psutil.Process(shell.pid), psutil.Process(int(shell.stdout.readline()))

linux.adopt_orphans()
kept, ended = start(), start()
spared = {linux.Process.of(kept[0].pid)}
print(descendants.end_descendants(spared), descendants.end_descendants(spared))
print(*(process.is_running() for process in kept + ended))
print(descendants.end_descendants(), descendants.children())
"""


def test_a_spared_child_keeps_its_own_descendants(site):
    assert site.python("-c", SCRIPT).communicate() == ("True False\nTrue True False False\nTrue set()\n", "")
