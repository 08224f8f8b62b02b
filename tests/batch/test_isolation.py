"""One run never affects the next in the same runner."""

import os
import shutil
from pathlib import Path

import psutil
import pytest
from support import batch_domain as support
from support.batch_domain import BatchDomain
from support.domains import alive, kill

DEFINITIONS = """
processes:
  DO: {run: "state_changers:perform"}
  LOOK: {run: "state_changers:look"}
  ASYNC: {run: "state_changers:asynchronous"}
  INSERT: {run: "state_changers:insert", retries: 1}
  fork: {run: "fork_pool:main"}
  forkserver: {run: "forkserver_pool:main"}
  SETUP: {run: "setup:main"}
  LATE: {run: "late:main"}
  SHELL: {command: [sh, -c, 'eval "$PARAM_script"']}
"""
LOOK = """
umask; pwd; nice; id; cat; ls /proc/self/fd; cat /proc/self/limits
grep -E 'Sig(Blk|Ign)|Cpus_allowed:' /proc/self/status; env | grep -v ^POOLMGR_ | sort; exit 3
"""
SETUP = """
import io, logging, os, signal, subprocess, sys, threading, time

sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="ascii", errors="replace")
log = logging.getLogger(__name__)
log.addHandler(logging.FileHandler("/dev/stderr", "w"))
os.environ["IMPORTED"] = __name__
os.umask(0o027)
signal.signal(signal.SIGUSR1, lambda *_: print("handled é"))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
threading.Thread(target=time.sleep, args=[120], daemon=True).start()
runs = []

def main(run):
    runs.append(run)
    log.warning("logged")
    signal.raise_signal(signal.SIGUSR1)
    helper.stdin.write(b"x")
    print(len(runs), os.environ["IMPORTED"], oct(os.umask(0)), helper.stdout.read(1))
"""
POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def double(number):
    return 2 * number

def main(run):
    print(pool.submit(double, 21).result())

pool = ProcessPoolExecutor(1, multiprocessing.get_context({method!r}))
"""
REPAIRED = {
    "SIGCHLD": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "signals": "signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
    "mask": "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]); signal.raise_signal(signal.SIGUSR2)",
    "alarm": "signal.alarm(60)",
    "folder": "os.chdir('/'); os.umask(0o777); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
    "environment": "os.environ.clear(); os.environ['TZ'] = 'XXX-3'; time.tzset(); os.environ = {}",
    "soft limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(7)[1]))",
    "closed streams": "sys.stdout.close(); sys.stderr.buffer.close(); exit()",
    "rewrapped stream": "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); sys.stderr = None; print('x')",
    "reopened stream": "sys.stdout = os.fdopen(1, 'w'); sys.stdout.cycle = sys.stdout",
    "encoding": "sys.stdout.reconfigure(encoding='utf-16'); os.set_blocking(1, False)",
    "descriptors": "os.dup2(os.open('batch.yaml', os.O_RDONLY), 0); os.close(1); os.close(2)",
    "C's buffer": "ctypes.CDLL(None).printf(b'unflushed')",
    "interpreter": "sys.setrecursionlimit(100); socket.setdefaulttimeout(0.001)",
    "forked child": "os.fork() and os.wait()",
    "logging": "logging.basicConfig(filename=run.folder / 'log', level=50, force=True); logging.disable()",
    "logger": "log.handlers.clear(); log.propagate = False; log.disabled = True",
    "temporary folder": "os.environ['TMPDIR'] = str(run.folder); tempfile.mkstemp()",
    "decimal": "decimal.getcontext().prec = 2",
    "event loop": "asyncio.run(asyncio.sleep(0))",
    "start method": "multiprocessing.set_start_method('spawn')",
    "idle executor": "executor.submit(print).result()",
}
REPLACED = {
    "thread": "threading.Thread(target=chatter, daemon=True).start()",
    "fork server": "use_pool('forkserver')",
    "all descriptors": "os.closerange(0, 1024); kept.extend(open('/dev/null') for _ in range(30))",
    "signal in C": "ctypes.CDLL(None).signal(signal.SIGCHLD, ctypes.c_void_p(1))",
}
# Only root can undo these, and only if it has the capability.
EITHER = {
    "nice": "os.nice(5)",
    "no files": "resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))",
    "no writes": "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",
    "user": "os.getuid() or os.setuid(65534)",
}


@pytest.fixture(scope="module")
def plant(shared):
    shutil.copy(Path(support.__file__).with_name("state_changers.py"), shared.folder)
    plant = BatchDomain(shared, DEFINITIONS).boot(pool="MIN=1 MAX=1")
    yield plant
    plant.scheduler.close()
    assert not shared.events("crash")


def printed(plant, request):
    return plant.scheduler.output(request.instance).read_text()


def view_of_command(plant):
    request = plant.run("SHELL", script=LOOK)
    return request.status, request.exit_code, printed(plant, request)


def view_of_function(plant):
    request = plant.run("LOOK")
    return request.status, printed(plant, request)


@pytest.fixture(scope="module")
def clean(plant):
    command, function = view_of_command(plant), view_of_function(plant)
    assert command[:2] == ("Error", 3) and '"status": 3,' in function[1] and "\nlogged\n" in function[1]
    return command, function


@pytest.mark.parametrize("change", REPAIRED | REPLACED | EITHER)
def test_the_next_runs_find_nothing_of_a_change(plant, clean, change):
    request = plant.run("DO", code=(REPAIRED | REPLACED | EITHER)[change])
    assert (request.status, request.message) == ("Success", None)
    assert (view_of_command(plant), view_of_function(plant)) == clean
    if change not in EITHER:
        assert alive(request.pid) == (change in REPAIRED)


def test_an_async_process_leaves_the_event_loop_usable(plant, clean):
    assert plant.run("ASYNC").status == "Success"
    assert view_of_function(plant) == clean[1]


def test_an_import_does_not_keep_the_temporary_folder_of_its_run(plant, clean):
    plant.site.write("cacher.py", "import tempfile; tempfile.gettempdir()")
    assert plant.run("DO", code="os.environ['TMPDIR'] = str(run.folder); import cacher").status == "Success"
    assert view_of_function(plant) == clean[1]


def test_a_faulthandler_timer_does_not_reach_the_next_run(plant):
    first = plant.run("DO", code="faulthandler.dump_traceback_later(0.5, exit=True)")
    second = plant.run("DO", code="time.sleep(0.6)")
    assert (second.status, second.pid) == ("Success", first.pid)


def test_a_connection_that_a_run_has_dropped_holds_no_lock(plant):
    requests = [plant.run("INSERT", end=end) for end in ("return", "commit", "raise", "commit")]
    assert [(request.status, request.attempt) for request in requests] == [
        ("Success", attempt) for attempt in (1, 1, 2, 1)
    ]
    assert len({request.pid for request in requests}) == 1


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_process_pool_that_an_import_has_made_stays(plant, method):
    plant.site.write(f"{method}_pool.py", POOL.format(method=method))
    requests = [plant.run(method) for _ in range(3)]
    assert {(request.pid, printed(plant, request)) for request in requests} == {(requests[0].pid, "42\n")}
    busy = plant.run("DO", code=f"import {method}_pool as it; it.pool.submit(time.sleep, 0.3)")
    assert plant.run("LOOK").pid != busy.pid == requests[0].pid


def test_a_process_pool_works_in_every_run(plant):
    for method in ("forkserver", "forkserver", "spawn"):
        assert printed(plant, plant.run("DO", code=f"use_pool({method!r})")) == "from the pool\n"


def test_a_replaced_runner_lets_a_thread_end_and_flushes_its_files(plant):
    code = "kept.append(open('late.txt', 'w')); threading.Timer(0.3, kept[-1].write, ['saved']).start()"
    first = plant.run("DO", code=code)
    assert plant.run("LOOK").pid != first.pid
    assert (plant.site.folder / "late.txt").read_text() == "saved"
    assert f"because request {first.instance} has left the thread" in plant.site.run("logs", "Q").stdout


@pytest.mark.parametrize("name", ["SETUP", "LATE"])
def test_what_an_import_sets_up_stays_for_functions_and_never_reaches_a_command(plant, clean, name):
    plant.site.write("setup.py", SETUP)
    plant.site.write("late.py", "def main(run):\n    import setup\n    setup.main(run)\n")
    for count in (1, 2):
        assert printed(plant, plant.run(name)) == f"logged\nhandled ?\n{count} setup 0o27 b'x'\n"
        assert view_of_command(plant) == clean[0]
        other = plant.run("DO", code="print('é', subprocess.call('false'))")
        assert printed(plant, other) == "é 1\n"
    plant.run("DO", code="subprocess.Popen(['sleep', '60'])")  # The next test gets a new runner.


def test_output_can_be_reopened_by_path(plant):
    script = "echo 1; echo 2 > /dev/stderr; echo 3 > /dev/stdout; echo 4 | tee /dev/stderr"
    assert printed(plant, plant.run("SHELL", script=script)) == "1\n2\n3\n4\n4\n"
    code = "print(1)\nwith open('/dev/stdout', 'w') as file: file.write('2\\n')\nprint(3)"
    assert printed(plant, plant.run("DO", code=code)) == "1\n2\n3\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_output_can_be_reopened_by_another_user(plant):
    code = "print(1); subprocess.run('echo 2 > /dev/stderr', shell=True, user=65534, cwd='/', check=True)"
    assert printed(plant, plant.run("DO", code=code)) == "1\n2\n"


def test_a_run_can_print_much_while_it_holds_the_gil(plant):
    request = plant.run("DO", code="ctypes.PyDLL(None).write(1, b'x' * 2**22, 2**22)")
    assert len(printed(plant, request)) == 2**22


def test_the_last_words_of_a_runner_that_dies_are_kept(plant):
    code = "from poolmgr.runtime import linux; print('last words'); signal.raise_signal(linux.SIGABORTED)"
    request = plant.run("DO", code=code)
    assert (request.status, printed(plant, request)) == ("Error", "last words\n")


def test_output_that_cannot_be_written_is_a_warning(plant):
    before = plant.run("LOOK")
    copier = copier_of(before.pid)
    copier.rlimit(psutil.RLIMIT_FSIZE, (10, 10))
    request = plant.run("SHELL", script="seq 100")
    assert request.status == "Success With Warning" and "File too large" in request.message
    kill(copier.pid)
    after = plant.run("SHELL", script="echo again")
    assert (after.status, after.attempt, printed(plant, after)) == ("Success", 1, "again\n")


def test_a_stopped_copier_does_not_hang_a_run(plant):
    copier_of(plant.run("LOOK").pid).suspend()
    request = plant.run("SHELL", script="head -c 200000 /dev/zero")
    assert (request.status, len(printed(plant, request))) == ("Success", 200000)


def test_a_run_whose_copier_is_killed_says_that_output_is_lost(plant):
    copier = copier_of(plant.run("LOOK").pid)
    request = plant.run("SHELL", script=f"kill -KILL {copier.pid}")
    assert request.status == "Success With Warning" and "copies it has died" in request.message
    assert printed(plant, plant.run("SHELL", script="echo again")) == "again\n"


def copier_of(runner):
    (copier,) = (it for it in psutil.Process(runner).parent().children() if it.pid != runner)
    return copier
