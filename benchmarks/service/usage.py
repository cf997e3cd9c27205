"""What a process has used, as Linux reports it."""

import os
import re
from contextlib import suppress
from pathlib import Path


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Resident memory now or, with `VmHWM`, at its peak."""
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """With that of its children, living or ended."""
    ticks = 0
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = _stat(int(process))
            if pid in (int(process), int(fields[1])):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def parent(pid: int) -> int:
    return int(_stat(pid)[1])


def _stat(pid: int) -> list[str]:
    """The fields after the program's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
