"""Real gunicorn and gevent: each set-up works, or is refused before anything is stored."""

import itertools
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.servers import wait_until

PATCH = "from gevent import monkey; monkey.patch_all()"
USED = "call('execute', 'refund_async', 'early'); call('submit', 'refund', 'earlier')"


@pytest.fixture
def python(app, database_url, tmp_path):
    """Starts Python in the test's folder, on its ledger."""
    started = []
    (tmp_path / "paid").touch()
    settings = {"EXECUTOR_DATABASE_URL": database_url, "PYTHONPATH": str(Path(__file__).parents[1])}

    def start(*arguments, before_fork="", **options):
        environment = os.environ | settings | {"BEFORE_FORK": before_fork}
        started.append(subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=environment, **options))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
    for process in started:
        process.communicate(timeout=40)


@pytest.fixture
def gunicorn(python, tmp_path):
    @contextmanager
    def serve(config, *options, before_fork=""):
        (tmp_path / "gunicorn.conf.py").write_text(config)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            place = ["-b", f"fd://{listener.fileno()}", "--no-control-socket", "tests.support.green_shop:web"]
            command = ["-m", "gunicorn", "-k", "gevent", "-w", "2", "--graceful-timeout", "5", *options, *place]
            server = python(*command, before_fork=before_fork, pass_fds=[listener.fileno()])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield lambda path: urlopen(f"{url}/{path}", timeout=40).read().decode()
        server.terminate()
        assert server.wait(20) == 0

    return serve


def paid(folder):
    return sorted((folder / "paid").read_text().split())


@pytest.mark.parametrize(
    ("config", "options", "before_fork"),
    [
        ("", [], ""),
        (PATCH, ["--preload"], ""),
        (PATCH, ["--preload"], "app.migrate(); app.policy.rules()"),
        (PATCH, ["--preload"], f"{USED}; app.close()"),
    ],
    ids=["no preload", "patched first", "read before the fork", "used and closed before the fork"],
)
def test_every_way_to_run_a_call_works(gunicorn, python, tmp_path, capfd, config, options, before_fork):
    python("-m", "executor", "worker", "--app", "tests.support.green_shop:app")
    kinds = itertools.product(range(6), ("execute", "aexecute", "submit"), ("refund", "refund_async", "book"))
    paths = {f"{way}-{tool}-{n}": f"{way}/{tool}/{way}-{tool}-{n}" for n, way, tool in kinds}
    with gunicorn(config, *options, before_fork=before_fork) as get, ThreadPoolExecutor(30) as pool:
        assert set(pool.map(get, [*paths.values()] * 2)) == {"succeeded"}
    assert paid(tmp_path) == sorted([*paths, *(["early", "earlier"] if USED in before_fork else [])])
    logged = capfd.readouterr().err
    assert "Traceback" not in logged, logged[logged.find("Traceback") :][:3000]


@pytest.mark.parametrize(
    ("config", "before_fork", "fix"),
    [
        ("", "", "gunicorn.conf.py, or drop --preload"),
        ("", "app.policy.rules()", "gunicorn.conf.py, or drop --preload"),
        (PATCH, "call('execute', 'refund', 'early')", "app.close()"),
    ],
    ids=["patched late", "used and patched late", "left open"],
)
def test_a_preload_that_cannot_work_is_refused_with_the_fix(gunicorn, app, config, before_fork, fix):
    with gunicorn(config, "--preload", before_fork=before_fork) as get:
        for way in ("execute", "aexecute", "submit"):
            assert fix in get(f"{way}/refund/{way}")
    assert {outcome.request_id for outcome in app.outcomes()} <= {"early"}


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        ("import eventlet; eventlet.monkey_patch()", "Use gevent or threads"),
        ("from gevent import monkey; monkey.patch_all(thread=False)", "but not threading"),
        ("from gevent import monkey; monkey.patch_all(queue=False)", "but not queue"),
        (f"import psycopg; {PATCH}", "after executor or psycopg was imported"),
        (f"from tests.support.green_shop import app; app.policy.rules(); {PATCH}", "after executor or psycopg"),
    ],
)
def test_other_patching_that_would_deadlock_is_refused(python, app, start, reason):
    script = f"{start}\nfrom tests.support.green_shop import call\ncall('execute', 'refund', 'one')"
    assert reason in python("-c", script, stderr=subprocess.PIPE, text=True).communicate(timeout=30)[1]
    assert not list(app.outcomes())


def test_gevent_that_patched_nothing_is_no_obstacle(python, tmp_path):
    script = "import gevent.monkey\nfrom tests.support.green_shop import call\ncall('execute', 'refund', 'one')"
    assert python("-c", script).wait(30) == 0
    assert paid(tmp_path) == ["one"]


@pytest.mark.parametrize("tool", ["refund", "refund_async"])
def test_a_tool_that_is_running_at_a_fork_does_not_go_on_in_the_child(python, app, tmp_path, tool):
    script = f"""{PATCH}
import os, time
from tests.support.green_shop import app, call
call('execute', {tool!r}, 'warm')
call('execute', {tool!r}, 'one', timeout=0.1)
child = os.fork()
time.sleep(1)
os.waitpid(child, 0) if child else os._exit(0)
"""
    assert python("-c", script).wait(30) == 0
    wait_until(lambda: {outcome.status for outcome in app.outcomes()} == {"succeeded"}, 5)
    assert paid(tmp_path) == ["one", "warm"]
