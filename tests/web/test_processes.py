"""The Node.js example and the manual's, against a server and a worker that are processes of their own."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.docs import ROOT, blocks
from tests.support.servers import free_port, wait_until


class Deployment:
    def __init__(self, folder, database_url):
        self.folder = folder
        self.url, self.metrics_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.environment = os.environ | {
            "EXECUTOR_DATABASE_URL": database_url,
            "EXECUTOR_URL": self.url,
            "PYTHONPATH": str(ROOT),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "no_proxy": "127.0.0.1",
        }

    def start(self, *arguments):
        return subprocess.Popen([sys.executable, "-m", "executor", *arguments], cwd=self.folder, env=self.environment)

    def run(self, program, *arguments, **variables):
        if not shutil.which(program, path=self.environment["PATH"]) and os.environ.get("CI") != "true":
            pytest.skip(f"{program} is not installed")
        command, environment = [program, *arguments], self.environment | variables
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True, timeout=90)

    def refunds(self):
        return (self.folder / "refunds.jsonl").read_text().splitlines()


def fetch(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).text


@pytest.fixture
def deployment(app, database_url, tmp_path):
    made = Deployment(tmp_path, database_url)
    server_port, metrics_port = (url.rpartition(":")[2] for url in (made.url, made.metrics_url))
    with ExitStack() as stack:
        processes = [
            made.start("serve", "--port", server_port),
            made.start("worker", "--app", "examples.shop:app", "--metrics-port", metrics_port),
        ]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: fetch(f"{made.url}/readyz") and fetch(made.metrics_url), 90)
        yield made
        for process in processes:
            process.terminate()
        assert [process.wait(30) for process in processes] == [0, 0]


def test_the_node_example_repeats_itself_and_gets_one_refund(deployment):
    key = deployment.run("executor", "keys", "create", "--principal", "support-bot", "--role", "caller").strip()
    printed = deployment.run("node", ROOT / "examples/node/refund.mjs", EXECUTOR_KEY=key)
    assert printed == "first request: succeeded\nnetwork retry: succeeded (replayed)\nmodel asked again: duplicate\n"
    assert len(deployment.refunds()) == 1
    counted = fetch(f"{deployment.metrics_url}/metrics")
    assert 'executor_calls_total{status="succeeded",tool="refund"} 1.0' in counted
    assert 'executor_calls_total{status="duplicate",tool="refund"} 1.0' in counted
    assert 'executor_replays_total{tool="refund"} 1.0' in fetch(f"{deployment.url}/metrics")


def test_the_manuals_request_refunds(deployment):
    deployment.run("curl", "--version")
    [script] = blocks("docs/http.md", "sh")
    assert json.loads(deployment.run("sh", "-ec", script))["outcomes"][0]["status"] == "succeeded"
    assert len(deployment.refunds()) == 1
