"""poolmgr on builds of Python and versions of Linux that lack something."""

WITHOUT_WRAPPERS = """
import os, signal
for module in (os, signal):
    for name in dir(module):
        if name.startswith(("pidfd_", "memfd_", "eventfd", "MFD_", "EFD_", "P_PIDFD")):
            delattr(module, name)
"""


def test_a_domain_runs_on_a_python_without_the_optional_system_calls(site):
    site.env["PYTHONPATH"] = str(site.write("build/sitecustomize.py", WITHOUT_WRAPPERS).parent)
    site.env["PYTHONWARNINGS"] = "always::DeprecationWarning"
    site.write("app.py", "import os, poolmgr\npoolmgr.service('HAS')(lambda name: hasattr(os, name))")
    client = site.boot("app MAXDISPATCHTHREADS=2")
    assert client.call("HAS", "pidfd_open") is False
    assert [process.name() for process in site.processes() if " " in short_name(process)] == []
    site.run("restart", "app")
    site.run("shutdown")
    assert "multi-threaded" not in (site.folder / ".poolmgr/app/supervisor.log").read_text()


def short_name(process):
    with open(f"/proc/{process.pid}/comm") as name:
        return name.read()


def test_boot_refuses_a_kernel_without_pidfds(site):
    unknown_call = "from poolmgr.runtime import linux\nlinux._SYS_PIDFD_OPEN = 9999"
    site.env["PYTHONPATH"] = str(site.write("build/sitecustomize.py", unknown_call).parent)
    site.configure("lab")
    assert "Linux 5.3 or later" in site.run("boot", "app.ubb", status=1).stderr
    assert not site.processes()
