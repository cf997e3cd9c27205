import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from executor.embedded.location import locate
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


def test_a_script_started_from_two_folders_pays_once(tmp_path):
    for name in ("a", "b", "shop"):
        (tmp_path / name).mkdir()
    (tmp_path / "shop/pay.py").write_text(SCRIPT)
    first, second = (
        subprocess.run([sys.executable, "../shop/pay.py"], cwd=tmp_path / name, capture_output=True, text=True)
        for name in "ab"
    )
    assert (first.returncode, first.stderr) == (0, f"Created a new, empty ledger in '{tmp_path}/shop/.executor'.\n")
    assert (second.returncode, second.stderr) == (0, "")
    assert (tmp_path / "shop/paid.txt").read_text() == "paid\n"


@pytest.mark.parametrize(
    ("present", "script", "expected"),
    [
        ("a/here/.env b/.executor", "b/s.py", "a/here"),
        ("a/here/.executor b/.executor", "b/s.py", "a/here"),
        ("a/.executor b/.executor", "b/bin/s.py", "b"),
        ("a/.executor a/.env", "b/s.py", "a"),
        ("a/.executor", None, "a"),
        (".executor a/.env b/.env", "b/s.py", "b"),
        (".executor a/.env", None, "a"),
        ("b/.env", "b/bin/s.py", "b"),
        ("", "a/here/bin/s.py", "a/here"),
        ("", "b/s.py", "b"),
        ("b/.executor", "b/site-packages/pytest/__main__.py", "a/here"),
        ("", sysconfig.get_path("scripts") + "/executor", "a/here"),
        ("", sysconfig.get_path("stdlib") + "/unittest/__main__.py", "a/here"),
    ],
)
def test_where_the_ledger_is(tmp_path, monkeypatch, present, script, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in (tmp_path / name for name in [".env", *present.split()]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch() if path.name == ".env" else path.mkdir()
    origin = Origin(tmp_path / "a/here", script and (tmp_path / script).resolve())
    assert locate(None, origin) == tmp_path / expected / ".executor"
    assert locate(Path("mine"), origin) == tmp_path / "a/here/mine"


def test_another_accounts_ledger_above_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / ".executor").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert locate(None, Origin(tmp_path / "here", None)) == tmp_path / "here/.executor"
