"""The other side of every tool: a process that no fault touches, which has the effects and judges the run."""

import asyncio
import os
import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from benchmarks.chaos.judge import Evidence
from benchmarks.chaos.processes import Child
from tests.support.servers import wait_until


class FarSide:
    """A way to call the methods of the far side's `Evidence`, from any thread of any process."""

    def __init__(self, path):
        self.path = path
        self._local = threading.local()

    def __reduce__(self):
        return FarSide, (self.path,)

    def tell(self, method, *arguments):
        """Once this returns, the far side will hear it, even if this process is killed at once."""
        self._send(False, method, arguments)

    def ask(self, method, *arguments):
        self._send(True, method, arguments)
        return orjson.loads(self._local.replies.readline())

    @contextmanager
    def visit(self, ref):
        """Around a tool's body, so that the far side knows which process was running what, and when."""
        self.tell("began", ref, os.getpid(), time.time())
        try:
            yield
        finally:
            self.tell("ended", ref, os.getpid(), time.time())

    def _send(self, wants_reply, method, arguments):
        local = self._local
        if not hasattr(local, "replies"):
            local.connection = socket.socket(socket.AF_UNIX)
            local.connection.connect(self.path)
            local.replies = local.connection.makefile("rb")
        local.connection.sendall(orjson.dumps([wants_reply, method, arguments]) + b"\n")


@contextmanager
def far_side(directory):
    # A socket's path is limited to about 100 bytes, which `directory` may exceed.
    with tempfile.TemporaryDirectory(prefix="far-side-", dir="/tmp") as short:
        path = f"{short}/socket"
        with Child(directory, "far-side", _serve, path):
            wait_until(Path(path).exists, what="the far side")
            yield FarSide(path)


class _Server(Evidence):
    def __init__(self):
        super().__init__()
        self._awaited = set()

    def began(self, ref, pid, at):
        super().began(ref, pid, at)
        self._notice("start", pid)

    def act(self, job, ref, pid, key=None):
        self._notice("effect", pid)
        return super().act(job, ref, pid, key)

    async def next_moment(self, moment, pids, seconds):
        """Answer at the next `start` of a tool, or the next `effect`, in one of these processes."""
        self._awaited, self._came = {(moment, pid) for pid in pids}, asyncio.Event()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._came.wait(), seconds)

    def _notice(self, moment, pid):
        if (moment, pid) in self._awaited:
            self._came.set()

    async def converse(self, reader, writer):
        with suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                wants_reply, method, arguments = orjson.loads(line)
                try:
                    reply = getattr(self, method)(*arguments)
                except Exception:
                    writer.close()
                    raise
                if wants_reply:
                    writer.write(orjson.dumps(await reply if asyncio.iscoroutine(reply) else reply) + b"\n")
        writer.close()


def _serve(path):
    async def serve():
        server = await asyncio.start_unix_server(_Server().converse, f"{path}.new", backlog=1024, limit=2**24)
        os.rename(f"{path}.new", path)
        await server.serve_forever()

    asyncio.run(serve())
