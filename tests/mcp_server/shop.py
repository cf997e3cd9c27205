"""An application for real server processes. Each effect is a line in the file that EFFECTS names."""

import asyncio
import os
import subprocess
import time
from pathlib import Path

from executor import Executor, ToolContext

print("noise on import")
app = Executor()
effects = Path(os.environ["EFFECTS"])


def note(line):
    with effects.open("a") as file:
        file.write(line + "\n")


@app.tool(effect="external")
def pay(order: str) -> dict:
    """Pay for an order."""
    note(order)
    return {"paid": order, "api_key": "hidden-value"}


@app.tool(effect="external")
async def pay_slowly(order: str) -> dict:
    note(order)
    while not effects.with_name("go").exists():
        await asyncio.sleep(0.02)
    print("noise after the client has left")
    return {"paid": order}


@app.tool(effect="read")
def whoami(ctx: ToolContext) -> list:
    print('{"jsonrpc": "2.0", "id": 2, "result": {"content": []}}', end="", flush=True)
    subprocess.run(["echo", "noise from a child"], check=True)
    print("noise left in a buffer", time.time(), end="")
    return [ctx.principal, ctx.tenant]


@app.tool(effect="read")
def awkward(kind: str) -> object:
    nested = []
    for _ in range(int(kind) if kind.isdigit() else 0):
        nested = [nested]
    return {"surrogate": "a\ud800b", "large": "word " * 200_000}.get(kind, nested)
