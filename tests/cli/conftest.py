"""The command in this process, where that is enough, and as a process of its own, where signals matter."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from executor.cli import main
from tests.support.proposals import chat
from tests.support.servers import wait_until

SHOP = '''
import os, time
from pathlib import Path
from executor import Executor, ToolError, Unknown

app = Executor()
print("chatter while importing")

def paid(order):
    with open("paid.txt", "a") as far_side:
        print(order, file=far_side)
    return {"paid": order}

@app.tool(effect="external")
def pay(order: str, cents: int = 1) -> dict:
    """Pay for an order."""
    print("chatter from a tool")
    os.write(1, b"chatter from a subprocess\\n")
    return paid(order)

@app.tool(effect="read")
def echo(text: str, fail: bool = False) -> str:
    """Say it back."""
    if fail:
        raise ToolError(text)
    return text

@app.tool(effect="external")
def doubt() -> dict:
    """Lose the reply."""
    raise Unknown("no reply")

def held():
    Path("started").touch()
    while not Path("go").exists():
        time.sleep(0.02)
    return paid("slowly")

@app.tool(effect="external")
def slow() -> dict:
    """Pay once the test says so."""
    return held()

@app.tool(effect="external", timeout=0.1)
def stuck() -> dict:
    """Overrun."""
    return held()

@app.tool(effect="external", queue="bulk")
def bulk() -> dict:
    """Pay on another queue."""
    return paid("in bulk")
'''


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in an empty folder with no settings."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capfd.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", sys.path.copy())
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            patch.setenv("EXECUTOR_APP", os.environ.get("EXECUTOR_APP", ""))
            try:
                with pytest.raises(SystemExit) as exited:
                    main([str(argument) for argument in arguments])
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                for path in tmp_path.glob("*.py"):
                    sys.modules.pop(path.stem, None)
        return Ran(exited.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def ledger(cli, database_url, monkeypatch):
    """Settings for a migrated ledger, and `shop.py` in the working directory."""
    Path("shop.py").write_text(SHOP)
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", database_url)


@pytest.fixture
def allowed(ledger, cli):
    assert cli("policy", "add", "--principal", "*", "--tool", "*", "--decision", "allow").code == 0


@pytest.fixture
def send(cli):
    """`run` or `submit` a response that holds these calls."""

    def send(command, *calls, more=("--json",), request="req-1", principal="bot"):
        app = ["-A", "shop:app"] if command == "run" else []
        names = ["--request-id", request, "--principal", principal]
        return cli(command, "-", *app, *names, *more, stdin=json.dumps(chat(*calls)).encode())

    return send


@pytest.fixture
def payments():
    """What the far side has received."""
    return lambda: Path("paid.txt").read_text().splitlines() if Path("paid.txt").exists() else []


class Process(subprocess.Popen):
    def __init__(self, command, log):
        self.files = log.with_suffix(".out"), log.with_suffix(".err")
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            super().__init__(command, stdin=subprocess.PIPE, stdout=out, stderr=err)

    @property
    def out(self):
        return self.files[0].read_text()

    @property
    def err(self):
        return self.files[1].read_text()

    def line_with(self, words):
        def found():
            ended = self.poll() is not None
            line = next((line for line in (self.out + self.err).splitlines() if words in line), None)
            assert line or not ended, self.err
            return line

        return wait_until(found, 60, words)


@pytest.fixture
def spawn(cli, tmp_path_factory):
    started = []

    def spawn(*arguments):
        command = [sys.executable, "-P", "-m", "executor", *map(str, arguments)]
        started.append(Process(command, tmp_path_factory.mktemp("output") / "log"))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        process.communicate()
