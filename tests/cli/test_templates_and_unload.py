"""A domain booted from a PeopleSoft template, then tuned, reloaded and unloaded."""

from poolmgr.config.load import load
from poolmgr.testing import Domain

TEMPLATE = r"""
    *SERVERS
    hr RQADDR=Q MIN={$HR\Min Instances} MAX={$HR\Max Instances}
       CLOPT="{$HR\Spawn Server} -A" MAXQUEUE=<ROOM>
    *PS_ENVFILE
    LOGIN={$Startup\UserPswd}
"""
CFG = """
    [Startup]
    UserPswd=tiger
    [HR]
    Min Instances=1
    Max Instances=3
"""
PROGRAM = """
    import os, poolmgr

    @poolmgr.service
    def LOGIN(_):
        return os.environ["LOGIN"]
"""


def install(site):
    site.write("hr.py", PROGRAM)
    return site.write("app.ubx", TEMPLATE), site.write("etc/live.cfg", CFG)


def test_boot_reload_and_unload(site):
    template, _ = install(site)
    site.run("boot", "app.ubx", "--cfg", "etc/live.cfg", "--set", "ROOM=50")
    assert site.client().call("LOGIN", None) == "tiger"

    site.edit("etc/live.cfg", "Max Instances=3", "Max Instances=4")
    assert site.run("reload", cwd=site.root).stdout == "hr APP/1: MAX 3 -> 4\n"

    site.run("set", "Q", "HIGH=7")
    template.write_text("not read again")
    assert "tiger" not in site.run("unload").stdout
    copy = site.write("etc/copy.ubb", site.run("unload", "-c", "app.ubx", "--secrets").stdout)
    (entry,) = load(str(copy)).settings.entries
    assert (entry.max, entry.max_queue, entry.spawn.high, entry.spawn.terminate) == (4, 50, 7, 600)
    assert ("LOGIN", "tiger") in entry.launch.environment


def test_a_throwaway_domain_takes_a_template(site):
    template, cfg = install(site)
    with Domain(template, cfg=cfg, values={"ROOM": 50}) as domain:
        assert domain.client.call("LOGIN", None) == "tiger"
