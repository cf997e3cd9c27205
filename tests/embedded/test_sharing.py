"""`start` and `release`, as several processes meet them."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from executor import embedded
from executor.embedded import locks
from tests.support.servers import wait_until

USER = """
import os, signal, sys
from executor import embedded
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print(embedded.start(sys.argv[1]), flush=True)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
"""


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def is_stopped(directory):
    return not locks.is_held(directory / "server.lock") and not locks.is_held(directory / "watcher.lock")


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


@pytest.fixture
def directory(tmp_path):
    yield tmp_path / "ledger"
    embedded.release(tmp_path / "ledger")


@pytest.fixture
def user(directory):
    started = []

    def start():
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(subprocess.Popen([sys.executable, "-c", USER, directory], **options))
        return started[-1]

    yield start
    for process in started:
        process.communicate(timeout=30)


def test_it_is_private_and_durable_whatever_the_environment_says(directory, monkeypatch):
    monkeypatch.setenv("PGPORT", "1")
    monkeypatch.setenv("LC_ALL", "no_SUCH.locale")
    url = embedded.start(directory)
    assert ask(url, "SHOW listen_addresses") == ""
    assert ask(url, "SHOW fsync") == ask(url, "SHOW synchronous_commit") == "on"
    assert ask(url, "SHOW server_encoding") == "UTF8"
    for folder in (directory, Path(conninfo_to_dict(url)["host"])):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_data_survives_in_a_deep_oddly_named_folder_that_others_cannot_enter(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    directory = closed / ("deep" * 50) / 'it\'s "odd", $HOME `x` \\ 100% données\n日本' / ".executor"
    url = embedded.start(directory)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS value")
    embedded.release(directory)
    assert is_stopped(directory)
    assert embedded.start(directory) == url
    assert ask(url, "SELECT value FROM kept") == 7
    embedded.release(directory)
    assert (closed.stat().st_mode & 0o777, closed.stat().st_uid) == (0o700, os.geteuid())


def test_processes_that_start_at_once_share_one_server_until_the_last_exits(directory, user):
    first, *others = users = [user() for _ in range(4)]
    [url] = {process.stdout.readline().strip() for process in users}
    since = ask(url, "SELECT pg_postmaster_start_time()")
    for process in others:
        tell(process, "embedded.release(sys.argv[1])")
    assert ask(url, "SELECT pg_postmaster_start_time()") == since
    print("sys.exit()", file=first.stdin, flush=True)
    assert first.wait(30) == 0
    assert is_stopped(directory)
    assert not Path(conninfo_to_dict(url)["host"]).exists()


def test_the_server_stops_after_its_last_user_is_killed(directory, user):
    process = user()
    url = process.stdout.readline().strip()
    process.kill()
    wait_until(lambda: is_stopped(directory))
    assert embedded.start(directory) == url
    assert ask(url, "SELECT 1") == 1


def test_a_user_killed_while_the_cluster_is_being_made_leaves_no_half_of_one(directory, user):
    process = user()
    wait_until((directory / "postgres/draft/PG_VERSION").exists)
    process.kill()
    assert ask(embedded.start(directory), "SELECT 1") == 1


def test_a_killed_server_comes_back_although_its_process_id_was_reused(directory):
    url = embedded.start(directory)
    record = directory / "postgres/data/postmaster.pid"
    pid, rest = record.read_text().split("\n", 1)
    os.kill(int(pid), signal.SIGKILL)
    account = {"user": record.stat().st_uid} if os.geteuid() == 0 else {}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="/", **account) as bystander:
        record.write_text(f"{bystander.pid}\n{rest}")
        wait_until(lambda: not locks.is_held(directory / "server.lock"))
        assert embedded.start(directory) == url
        assert ask(url, "SELECT 1") == 1
        embedded.release(directory)
        assert bystander.poll() is None


def test_ctrl_c_leaves_the_server_to_a_user_that_is_draining(user):
    process = user()
    with psycopg.connect(process.stdout.readline().strip()) as connection:
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        connection.execute("SELECT pg_sleep(0.2)")


def test_a_forked_child_that_exits_does_not_stop_its_parents_server(user):
    process = user()
    url = process.stdout.readline().strip()
    tell(process, "os.waitpid(pid, 0) if (pid := os.fork()) else sys.exit()")
    assert ask(url, "SELECT 1") == 1


def test_a_copy_of_the_folder_gets_a_server_of_its_own(directory, tmp_path):
    embedded.start(directory)
    embedded.release(directory)
    shutil.copytree(directory, tmp_path / "copy")
    try:
        with psycopg.connect(embedded.start(directory)) as connection:
            connection.execute("CREATE TABLE original ()")
        assert ask(embedded.start(tmp_path / "copy"), "SELECT to_regclass('original')") is None
    finally:
        embedded.release(tmp_path / "copy")


def test_deleting_the_folder_stops_its_server(directory, user):
    sockets = Path(conninfo_to_dict(user().stdout.readline().strip())["host"])
    shutil.rmtree(directory, ignore_errors=True)  # the server may remove a file or two first
    wait_until(lambda: not sockets.exists())
