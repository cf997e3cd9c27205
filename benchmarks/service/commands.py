"""How long a command takes from start to exit, with bytecode cached as it is after an install."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.speed import work
from executor.testing import propose


def main() -> None:
    folder = Path(work.EFFECTS).parent
    (folder / "response.json").write_text(json.dumps(propose(("refund", {"order": "ORDER-1001"}))))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def run(command: str) -> str:
        program = Path(sys.executable).with_name("executor")
        return subprocess.check_output([program, *command.split()], env=environment, cwd=folder, text=True)

    for command, expected in (("--help", "worker"), ("parse response.json", "ORDER-1001")):
        if expected not in run(command):  # this run also fills the cache
            raise AssertionError(f"executor {command} did not print {expected}")
        work.latency(f"`executor {command}`", run, [command] * work.sized(15))


if __name__ == "__main__":
    main()
