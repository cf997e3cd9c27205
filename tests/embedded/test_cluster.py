import subprocess
import sys

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from executor.embedded import Cluster, programs
from executor.errors import ConfigurationError
from tests.support.servers import free_port


def test_a_crash_keeps_what_was_committed_and_the_same_url(tmp_path):
    cluster = Cluster(tmp_path, {"max_connections": 17}, port=free_port())
    url = cluster.start()
    try:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
            cluster.crash()
        assert cluster.start() == url
        assert "automatic recovery" in (tmp_path / "postgres.log").read_text()
        with psycopg.connect(url) as connection:
            kept = connection.execute("SELECT *, current_setting('max_connections') FROM kept").fetchall()
        assert kept == [(7, "17")]
        assert conninfo_to_dict(url)["host"] == "127.0.0.1"
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(url, password="wrong")
    finally:
        cluster.stop()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)


def test_it_runs_for_an_ordinary_account():
    script = """
import os, pwd, tempfile, psycopg
from executor.embedded import Cluster
if os.geteuid() == 0:
    os.setuid(pwd.getpwnam("nobody").pw_uid)
with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    cluster = Cluster(folder)
    try:
        with psycopg.connect(cluster.start()) as connection:
            print(*connection.execute("SHOW fsync").fetchone())
    finally:
        cluster.stop()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "on\n"


def test_a_server_that_cannot_start_says_why(tmp_path):
    cluster = Cluster(tmp_path, {"no_such_setting": 1})
    with pytest.raises(ConfigurationError, match=r"did not start.*no_such_setting"):
        cluster.start()
    cluster.stop()


@pytest.mark.parametrize(("version", "message"), [("99\n", r"PostgreSQL 99.*Run: .*99"), ("", "Restore it")])
def test_data_that_we_cannot_run_is_left_as_it_is(tmp_path, version, message):
    marker = tmp_path / "postgres/data/PG_VERSION"
    marker.parent.mkdir(parents=True)
    marker.write_text(version)
    cluster = Cluster(tmp_path)
    with pytest.raises(ConfigurationError, match=message):
        cluster.start()
    cluster.stop()
    assert list(marker.parent.iterdir()) == [marker]


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ConfigurationError, match="taken"):
        Cluster(tmp_path / "taken").start()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Pretend that just these major versions are installed."""

    def install(*majors):
        for major in majors:
            (tmp_path / str(major)).mkdir()
            for name in ("postgres", "initdb"):
                program = tmp_path / str(major) / name
                program.write_text(f"#!/bin/sh\necho '{name} (PostgreSQL) {major}.1'\n")
                program.chmod(0o755)

    monkeypatch.setattr(programs, "PLACES", [f"{tmp_path}/*"])
    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def test_new_data_gets_the_newest_programs_and_old_data_its_own(installed):
    installed(9, 15, 17)
    assert (programs.find().name, programs.find(15).name) == ("17", "15")


@pytest.mark.parametrize("majors", [(), (14,)])
def test_missing_or_old_programs_come_with_the_command_that_installs_them(installed, majors):
    installed(*majors)
    with pytest.raises(ConfigurationError, match=r"15 or newer.*Run: .*install.*postgresql"):
        programs.find()
