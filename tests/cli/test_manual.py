import os
import re
import signal
import subprocess
import sys
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from typer.main import get_command

from executor import embedded
from executor.cli.commands import root
from executor.cli.exits import Exit
from tests.support.docs import ROOT

REFERENCE = re.compile(r"op_[0-9a-f]{32}")


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_the_reference_has_every_command_and_option_and_no_other():
    page = (ROOT / "docs/commands.md").read_text()
    documented = {
        name: {option: not bracket for bracket, option in re.findall(r"(\[?)(--[a-z-]+)", usage)}
        for name, usage in re.findall(r"^### `(.+)`\n\n`executor \1([^`]*)`", page, re.MULTILINE)
    }
    assert documented == {
        name: {
            next(spelling for spelling in one.opts if spelling.startswith("--")): one.required
            for one in command.params
            if one.opts[0].startswith("-") and not one.hidden
        }
        for name, command in commands(get_command(root))
    }
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", page, re.MULTILINE)] == list(Exit)


def test_the_tutorial_does_what_it_says(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    files = {"python": "tools.py", "toml": "policy.toml", "json": "refund.json"}
    page = (ROOT / "docs/tutorial.md").read_text()
    printed, waiting, service = "", "", None
    for language, block in re.findall(r"^```(sh|text|python|toml|json)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if language in files:
            with open(files[language], "a") as file:
                file.write("\n" + block)
        elif language == "text":
            assert block.strip() in REFERENCE.sub("op_...", printed)
        elif block == "executor worker\n":
            service = spawn("worker")
        elif block == "executor dev\n":
            service.send_signal(signal.SIGINT)
            assert service.wait(30) == 0
            service = spawn("dev", "--port", 0)
            link = service.line_with("Console: ").split()[-1]
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
            browser.open(link).close()
            with browser.open(f"{link.partition('/sign-in')[0]}/calls/{waiting}") as shown:
                assert "req-5" in shown.read().decode()
        else:
            printed = "".join(follow(line.replace("op_...", waiting)) for line in block.splitlines())
            waiting = next(iter(re.findall(r"calls approve (op_\w+)", printed)), waiting)
    assert Path("refunds.txt").read_text() == "ORDER-1001 7500\n"
    assert len(Path("outbox.txt").read_text().splitlines()) == 1
    service.terminate()
    assert service.wait(30) == 0
    embedded.release(Path(".executor"))


def follow(line):
    if line.startswith("cd "):
        os.chdir(os.path.expanduser(line[3:]))
        embedded.start(Path(".executor"))  # only to spare each command a start and a stop
        return ""
    ran = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert ran.returncode in (Exit.OK, Exit.NO_EFFECT, Exit.WAITING), ran.stdout
    return ran.stdout
