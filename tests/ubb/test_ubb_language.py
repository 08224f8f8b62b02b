"""What a well-formed file means."""

import dataclasses
import re
import signal
from pathlib import Path

import pytest

from poolmgr.config.load import load
from poolmgr.config.settings import Curve, Restart, ServiceSettings, WaterMarks
from ubb.keyword_docs import refreshed

PAGE = Path(__file__).parents[2] / "docs" / "keywords.md"

COMPLETE = r"""
*RESOURCES
IPCKEY 0x8001  # hexadecimal
DOMAINID bank
MASTER site1
MODEL SHM
OPTIONS LAN, MIGRATE
PERM 0660
LDBAL N
SCANUNIT 5
BLOCKTIME 3
MAXSERVERS 40
*MACHINES
DEFAULT: TUXDIR="/opt/tuxedo"
"some.host" LMID=site1 APPDIR="/srv/bank:/srv/more"
*GROUPS
BANK LMID=site1 GRPNO=7 OPENINFO="XA:scott/tiger"
BACK LMID=site1
*NETGROUPS
DEFAULTNET NETGRPNO=0 NETPRIO=100
*NETWORK
site1 NADDR="\\X0002ffff" NLSADDR="//host:3050"
*SERVERS
DEFAULT: SRVGRP=BANK RESTART=Y
DEFAULT: MAXGEN=5 GRACE=600
teller SRVID=010 MIN=2 MAX=4 RQADDR="tellers" SEQUENCE=3

	CLOPT="-A -p 2,60:5,10
               -- -x 'two words' -y"
audit SRVGRP = BACK
SRVID=1 RCMD="notify.sh ops"
*SERVICES
DEPOSIT LOAD=20 PRIO=70 SVCTIMEOUT=30 BLOCKTIME=4 SRVGRP=BANK
*INTERFACES
"IDL:bank/Teller:1.0" LOAD=50
*ROUTING
ACCOUNT FIELD=ID BUFTYPE="FML" RANGES="MIN--5:BANK, 'a'-'k,l':BACK,
   *:*"
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "app.ubb"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        report = load(str(path), programs=False)
        assert report.ok, "\n".join(d.render() for d in report.diagnostics)
        return report.settings

    return read


def test_a_short_file_takes_every_default(read, tmp_path):
    settings = read("*SERVERS\nshop")
    (entry,) = settings.entries
    assert (settings.name, settings.state_dir) == ("app", str(tmp_path / ".poolmgr" / "app"))
    assert (settings.perm, settings.blocktime, settings.max_servers) == (0o600, 60, None)
    assert (settings.balance, settings.reach) == (True, False)
    assert settings.unlisted == ServiceSettings("", None, 50, 50, None, None, 0)
    assert (entry.group, entry.grpno, entry.srvid, entry.min, entry.max) == ("APP", 1, 1, 1, 1)
    assert (entry.max_queue, entry.max_queue_bytes) == (100_000, 512 << 20)
    assert (entry.start_wait, entry.stop_wait) == (120, 30)
    assert entry.restart == Restart(True, None, 86400, ())
    assert entry.launch.appdir == entry.launch.directory == str(tmp_path)
    assert entry.launch.offer_all


def test_a_complete_ubbconfig(read):
    settings = read(COMPLETE)
    teller, audit = settings.entries
    assert (settings.name, settings.perm, settings.balance, settings.blocktime) == ("bank", 0o660, False, 15)
    assert (teller.grpno, teller.srvid, teller.sequence, teller.rqaddr) == (7, 8, 3, "tellers")
    assert teller.spawn == WaterMarks(False, 2, 60, 5, 10)
    assert teller.launch.args == ("-x", "two words", "-y")
    assert teller.launch.environment == (("APPDIR", "/srv/bank"), ("TUXDIR", "/opt/tuxedo"))
    assert (audit.group, audit.grpno) == ("BACK", 1)
    assert audit.restart == Restart(True, 5, 600, ("/srv/bank/notify.sh", "ops"))
    assert settings.services == (ServiceSettings("DEPOSIT", "BANK", 20, 70, 30, 4, 0),)
    assert "tiger" not in str(dataclasses.asdict(settings))


@pytest.mark.parametrize(
    "saved",
    [
        COMPLETE.replace("\n", "\r\n").encode(),
        COMPLETE.replace("\n", "\r").encode(),
        COMPLETE.lstrip().encode("utf-8-sig"),
        COMPLETE.rstrip().encode(),
        COMPLETE.replace("\n", "\n\n").encode(),
        COMPLETE.replace("\n", " \t\n   ").encode(),
        COMPLETE.replace(" MIN=", "\u00a0MIN=").encode(),
        COMPLETE.replace("hexadecimal", "größe").encode("latin-1"),
        COMPLETE.replace("hexadecimal", "十六进制").encode("gbk"),
        re.sub(r"(?m)^\*[A-Z]+|[A-Z]+=|DEFAULT:|^PERM|^LDBAL N", lambda m: m[0].lower(), COMPLETE).encode(),
    ],
    ids=["crlf", "cr", "bom", "no-end", "blanks", "indent", "nbsp", "latin-1", "gbk", "lower-case"],
)
def test_files_as_people_save_them(read, saved):
    assert read(saved) == read(COMPLETE)


def test_defaults_reach_later_entries_of_their_section_only(read):
    text = '*SERVERS\na\nDEFAULT:RQADDR=Q MIN=2\nb\nc MIN=3\nDEFAULT: RQADDR=""\nd\n*SERVERS\ne'
    found = [(entry.rqaddr, entry.min) for entry in read(text).entries]
    assert found == [(None, 1), ("Q", 2), ("Q", 3), (None, 2), (None, 1)]


def test_escapes(read):
    (entry,) = read('*SERVERS\na CLOPT="-- a\\\\b \\"c d\\" \\101\\q\\tz #5"').entries
    assert entry.launch.args == ("a\\b", "c d", "Aq", "z", "#5")


@pytest.mark.parametrize(
    ("clopt", "marks"),
    [
        ("-p", (False, 1, 60, 2, 50)),
        ("-p -A", (False, 1, 60, 2, 50)),
        ("-p L", (True, 50, 60, 100, 50)),
        ("-p 2", (False, 2, 60, 2, 50)),
        ("-p ,5", (False, 1, 5, 2, 50)),
        ("-p :9", (False, 1, 60, 9, 50)),
        ("-p :,0", (False, 1, 60, 2, 0)),
        ("-Ap1,0.5:3,250ms", (False, 1, 0.5, 3, 0.25)),
        ("-pL400,30:1000,10", (True, 400, 30, 1000, 10)),
        ("-p 2, 60 : 5, 10", (False, 2, 60, 5, 10)),
    ],
)
def test_water_marks(read, clopt, marks):
    assert read(f'*SERVERS\na RQADDR=Q MAX=5 CLOPT="{clopt}"').entries[0].spawn == WaterMarks(*marks)


@pytest.mark.parametrize(
    ("clopt", "offer_all", "offers"),
    [
        ("-- -s X", True, ()),
        ("-s A,B", False, (("A", "A"), ("B", "B"))),
        ("-A -sA,B:f -s C", True, (("A", "f"), ("B", "f"), ("C", "C"))),
    ],
)
def test_offers(read, clopt, offer_all, offers):
    launch = read(f'*SERVERS\na CLOPT="{clopt}"').entries[0].launch
    assert (launch.offer_all, launch.offers) == (offer_all, offers)


def test_extensions(read, tmp_path):
    settings = read("""*RESOURCES
        HIGHWATER reach
        TRANSPORT ZMQ
        BLOCKTIME 1.5s
        LISTEN "tcp://0.0.0.0:5555", "ipc:///run/a.sock"
        CURVEKEY key
        CURVECLIENTS clients
        LOGSIZE 1.5MB
        GID 33
        *SERVERS
        a PRELOAD=Y RECYCLE=100 MAXRSS=1G STOPWAIT=250ms DIRECTORY=sub CLOPT="-o out -e /e -n -5"
        b COMMAND="/bin/web -c 'a b'" STOPSIGNAL=SIGQUIT USER=www
        *SERVICES
        S RETRIES=2 SVCTIMEOUT=0.5
    """)
    a, b = settings.entries
    assert (settings.reach, settings.blocktime, settings.log_size, settings.gid) == (True, 1.5, 3 << 19, 33)
    assert settings.listen == ("tcp://0.0.0.0:5555", "ipc:///run/a.sock")
    assert settings.curve == Curve(str(tmp_path / "key"), str(tmp_path / "clients"))
    assert (a.launch.preload, a.recycle, a.max_rss, a.stop_wait) == (True, 100, 1 << 30, 0.25)
    assert (a.launch.stdout, a.launch.stderr, a.launch.nice) == (str(tmp_path / "out"), "/e", -5)
    assert a.launch.directory == str(tmp_path / "sub")
    assert (b.launch.program, b.launch.args, b.launch.user) == ("/bin/web", ("-c", "a b"), "www")
    assert b.launch.stop_signal == signal.SIGQUIT
    assert (settings.services[0].retries, settings.services[0].timeout) == (2, 0.5)


def test_automatic_srvids_avoid_written_ranges(read):
    text = "*SERVERS\na MIN=2\nb MIN=2\nc SRVID=4 MIN=3\nWSL SRVID=7\nd\ne SRVGRP=OTHER"
    assert [(e.name, e.srvid) for e in read(text).entries] == [
        ("a", 1),
        ("b", 8),
        ("c", 4),
        ("d", 10),
        ("e", 1),
    ]


def test_keys_are_distinct_and_outlast_a_change_of_size(read):
    before = [entry.key for entry in read("*SERVERS\na\na\na SRVID=1\na RQADDR=Q").entries]
    after = [entry.key for entry in read("*SERVERS\nb\na MIN=5\na MAX=9\na SRVID=1\na RQADDR=Q").entries]
    assert len(set(before)) == 4
    assert after[1:] == before


def test_the_reference_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == refreshed(page), "run: python -m ubb.keyword_docs docs/keywords.md"


def test_the_reference_pages_example_is_valid(read):
    assert read(PAGE.read_text(encoding="utf-8").split("```")[1]).entries[0].rqaddr == "ORDERS"
