import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from executor import Client
from executor.demo import stage, story
from executor.errors import ExecutorError
from tests.support.servers import wait_until

needs_proc = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="finds processes through /proc")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The demo's temporary files go here."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def start(*arguments):
    command = [sys.executable, "-m", "executor", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def processes_in(folder):
    """The workers, PostgreSQL and its watcher all work in the demo's folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [link.parent.name] * os.readlink(link).startswith(str(folder))
    return found


@needs_proc
def test_the_demo_pays_each_order_once_and_leaves_the_users_ledger_alone(scratch, database_url, monkeypatch):
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", database_url)
    monkeypatch.setenv("PGSERVICE", "nonesuch")
    Path(".env").write_text('EXECUTOR_APP=nonesuch\nEXECUTOR_BROKER_URL=wrong\nEXECUTOR_KEEP_FIELDS=["client_secret"]')
    demo = start("demo", "--json")
    out, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (0, "")
    report = json.loads(out)
    lines = [line for scene in report["scenes"] for line in scene["lines"]]
    answers = [line.split()[1] for line in lines if line.startswith("executor:")]
    assert answers == ["succeeded", "succeeded", "denied", "unknown", "duplicate", "succeeded"]
    assert (report["refunds_received"], report["scenes"][-1]["trail"][-1]["kind"]) == (2, "reconciled")
    assert (processes_in(scratch), list(scratch.iterdir())) == ([], [])
    monkeypatch.delenv("PGSERVICE")
    with Client(broker_url="") as client:
        assert list(client.events()) == []


@needs_proc
@pytest.mark.parametrize(
    ("number", "after"), [(signal.SIGINT, None), (signal.SIGINT, "4."), (signal.SIGTERM, "1."), (signal.SIGKILL, "4.")]
)
def test_an_interrupted_demo_leaves_no_process(scratch, number, after):
    with start("demo") as demo:
        if after:
            assert any(line.startswith(after) for line in demo.stdout)
        wait_until(lambda: len(processes_in(scratch)) > 3, 60)
        os.killpg(demo.pid, number)  # as a terminal does
        _, err = demo.communicate(timeout=60)
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_in(scratch))
    else:
        assert (demo.returncode, err, processes_in(scratch), list(scratch.iterdir())) == (130, "", [], [])


def test_the_demo_fails_when_the_far_side_disagrees(scratch):
    with stage.set_up(scratch / "kept") as ready:
        scenes = story.Story(ready).scenes()
        next(scenes)
        ready.payments.refunds.append(ready.payments.refunds[0])
        with pytest.raises(ExecutorError, match="but it got 2"):
            list(scenes)
    again = start("demo", "--keep", scratch / "kept")
    assert "Give --keep a new folder" in again.communicate(timeout=60)[1]
    assert list((scratch / "kept").rglob("PG_VERSION"))
