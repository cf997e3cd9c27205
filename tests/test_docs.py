"""The manual against the product. Pages about one way in are tested beside it."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from executor import Status, errors
from executor.settings import Settings
from tests.support.docs import ROOT, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run(tmp_path, database_url):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"EXECUTOR_DATABASE_URL": database_url, "PATH": path}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/audit.md"])
def test_a_pages_python_runs(run, page):
    run(sys.executable, "-c", "\n".join(blocks(page, "python")))


def test_the_policy_how_to_runs(run, tmp_path):
    (tmp_path / "policy.toml").write_text(blocks("docs/policy.md", "toml")[0])
    run("sh", "-ec", blocks("docs/policy.md", "sh")[0])
    run(sys.executable, "-c", "\n".join(blocks("docs/policy.md", "python")))


def test_every_setting_is_listed_with_its_default():
    listed = re.findall(r"^\| `(\w+)` \| `?(.*?)`? \| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert listed == [
        (name, "" if field.default in (None, ()) else str(field.default), field.description)
        for name, field in Settings.model_fields.items()
    ]


def test_every_status_exception_and_ending_is_listed():
    names = {
        *Status,
        *(kind.__name__ for kind in errors.ExecutorError.__subclasses__() if kind.__module__ == errors.__name__),
    }
    for source in (ROOT / "executor/engine").rglob("*.py"):
        for call in ast.walk(ast.parse(source.read_text())):
            if isinstance(call, ast.Call) and re.search(r"\b(end|_ended|Report|Objection)$", ast.unparse(call.func)):
                texts = [one.value for one in call.args if isinstance(one, ast.Constant)]
                names |= {text for text in texts if re.fullmatch("[a-z_]+", str(text))}
    assert "start_expired" in names
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/errors.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text()
