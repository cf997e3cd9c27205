import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.mcp_server.processes import lines
from tests.support.docs import ROOT, blocks


def test_the_how_to_refunds_once_and_notes_once(database_url, tmp_path):
    application, client = blocks("docs/mcp.md", "python")
    shutil.copytree(ROOT / "examples/mcp", tmp_path, dirs_exist_ok=True)
    assert application == (tmp_path / "desk.py").read_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"EXECUTOR_DATABASE_URL": database_url, "PATH": path}, "text": True}
    subprocess.check_call(["sh", "-ec", *blocks("docs/mcp.md", "sh")], **options)
    printed = subprocess.check_output([sys.executable, "-c", client], **options)
    assert printed.splitlines() == [f"{status} {{'result': ['Refunded.']}}" for status in ("succeeded", "duplicate")]
    assert (lines(tmp_path / "refunds.txt"), lines(tmp_path / "notes.txt")) == (["ORDER-1001 500"], ["Refunded."])
