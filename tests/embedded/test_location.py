import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from executor.embedded.location import locate
from executor.errors import ConfigurationError
from executor.settings import Origin

SCRIPT = """
import os
from pathlib import Path
from executor import Executor
from executor.testing import propose

app = Executor(database_url="embedded")
os.chdir("..")
app.configure(concurrency=2)

@app.tool(effect="external")
def pay() -> None:
    "Pay."
    with open(Path(__file__).with_name("paid.txt"), "a") as far_side:
        print("paid", file=far_side)

app.policy.add(principal="bot", tool="pay", decision="allow")
app.execute(propose(("pay", {}, "call_1")), request_id="r", principal="bot")
"""


def run(folder, *arguments, **variables):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def test_a_script_pays_once_wherever_it_is_started(tmp_path):
    shop = tmp_path / "shop"
    shop.mkdir()
    (shop / "pay.py").write_text(SCRIPT)
    assert "EXECUTOR_DATA_DIR" in run(tmp_path / "a", "../shop/pay.py").stderr
    assert not list(tmp_path.rglob(".executor"))
    assert run(shop, "pay.py").stderr == f"Created a new, empty ledger in '{shop}/.executor'.\n"

    (tmp_path / "a/.env").write_text("OPENAI_API_KEY=\n")
    [fix] = re.findall(r"EXECUTOR_DATA_DIR=(/\S+)", run(tmp_path / "a", "../shop/pay.py").stderr)
    assert run(tmp_path / "a", "../shop/pay.py", EXECUTOR_DATA_DIR=fix).returncode == 0
    assert (shop / "paid.txt").read_text() == "paid\n"


def test_a_project_takes_its_ledger_along_when_it_is_moved_or_copied(tmp_path):
    first, moved, copy = tmp_path / "first", tmp_path / "moved", tmp_path / "copy"
    (tmp_path / ".executor").mkdir()  # another project's
    assert run(tmp_path, "-m", "executor", "init", "first").returncode == 0
    assert "EXECUTOR_DATA_DIR=.executor\n" in (first / ".env").read_text()
    (first / "pay.py").write_text(SCRIPT.replace('os.chdir("..")', ""))
    assert run(first, "pay.py").returncode == 0
    first.rename(moved)
    shutil.copytree(moved, copy)
    for project in (moved, copy):
        assert run(project, "pay.py").stderr == ""
        assert (project / "paid.txt").read_text() == "paid\n"
    assert not first.exists()


def test_a_program_that_enters_a_project_late_uses_the_projects_ledger(tmp_path):
    assert run(tmp_path, "-m", "executor", "init", "shop").returncode == 0
    late = "Executor()\nos.chdir(Path(__file__).parent)\napp = Executor()"
    script = SCRIPT.replace('app = Executor(database_url="embedded")\nos.chdir("..")', late)
    (tmp_path / "shop/pay.py").write_text(script)
    assert [run(tmp_path / name, "../shop/pay.py").returncode for name in ("shop", "elsewhere")] == [0, 0]
    assert (tmp_path / "shop/paid.txt").read_text() == "paid\n"


@pytest.mark.parametrize("folder", ["shop/reports", "elsewhere"])
def test_a_script_that_loads_the_projects_env_itself_pays_once(tmp_path, folder):
    shop, here = tmp_path / "shop", tmp_path / folder
    assert run(tmp_path, "-m", "executor", "init", "shop").returncode == 0
    script = shop / "pay.py"
    script.write_text("import dotenv\ndotenv.load_dotenv()\n" + SCRIPT.replace('os.chdir("..")', ""))
    assert run(shop, script).returncode == 0
    refusal = run(here, script).stderr
    assert (shop / "paid.txt").read_text() == "paid\n"

    [fix] = re.findall(r"EXECUTOR_DATA_DIR=(/\S+)", refusal)
    assert run(here, script, EXECUTOR_DATA_DIR=fix).returncode == 0
    assert (shop / "paid.txt").read_text() == "paid\n"


def test_a_project_within_another_has_the_ledger_that_its_own_env_names(tmp_path):
    (tmp_path / "inner").mkdir()
    for folder in (tmp_path, tmp_path / "inner"):
        (folder / ".env").write_text("EXECUTOR_DATA_DIR=.executor\n")
    assert locate(Path(".executor"), Origin(tmp_path / "inner", None)) == tmp_path / "inner/.executor"


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Makes the files and folders, and returns the origin of a script that is started in `a/here`."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def started(present, script):
        for path in (tmp_path / name for name in [".env", *present.split()]):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch() if path.name == ".env" else path.mkdir()
        return Origin(tmp_path / "a/here", script and (tmp_path / script).resolve())

    return started


@pytest.mark.parametrize(
    ("present", "script"),
    [
        ("a/here/.executor b/.executor a/.executor", "b/s.py"),
        ("a/here/.env a/.env b/.env", "b/s.py"),
        ("", "a/here/bin/s.py"),
        ("", None),
        ("b/.executor", "b/site-packages/pytest/__main__.py"),
        ("", sysconfig.get_path("scripts") + "/executor"),
        ("", sysconfig.get_path("stdlib") + "/unittest/__main__.py"),
    ],
)
def test_the_ledger_is_in_the_working_directory(tmp_path, started, present, script):
    assert locate(None, started(present, script)) == tmp_path / "a/here/.executor"


@pytest.mark.parametrize(
    ("present", "script", "named"),
    [
        ("a/.executor", None, "a"),
        ("a/.executor a/here/.env", None, "a"),
        ("b/.executor a/here/.env", "b/s.py", "b"),
        ("a/here/bin/.executor", "a/here/bin/s.py", "a/here/bin"),
        ("a/.executor b/.executor", "b/bin/s.py", "b a"),
        ("a/.executor a/.env", "b/s.py", "a"),
        ("a/.env", None, "a"),
        ("b/.env", "b/bin/s.py", "b"),
        ("a/here/shop/.env", "a/here/shop/s.py", "a/here/shop"),
        ("", "b/s.py", "b"),
    ],
)
def test_no_ledger_is_made_while_another_place_may_be_meant(tmp_path, started, present, script, named):
    origin = started(present, script)
    with pytest.raises(ConfigurationError) as refused:
        locate(None, origin)
    fixes = re.findall(r"EXECUTOR_DATA_DIR=(/\S+)", refused.value.message)
    assert fixes == [f"{tmp_path}/{folder}/.executor" for folder in named.split()]
    assert locate(Path("mine"), origin) == tmp_path / "a/here/mine"


def test_another_accounts_ledger_above_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / ".executor").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert locate(None, Origin(tmp_path / "here", None)) == tmp_path / "here/.executor"
