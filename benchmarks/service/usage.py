"""What a process has used, as Linux reports it."""

import os
import re
from pathlib import Path


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Resident memory now or, with `VmHWM`, at its peak."""
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
