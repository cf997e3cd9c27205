"""Taking one MCP call to the engine, and seeing it through even if its client leaves."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from executor.calls import ProposedCall
from executor.client import Client
from executor.engine import turns
from executor.engine.admission import keyless
from executor.engine.requests import RequestOptions, read_name, read_request
from executor.engine.runtime.callers import AsyncCaller
from executor.engine.waiting import waiter
from executor.errors import ExecutorError, InvalidRequest
from executor.formats import Proposal, parse
from executor.ledger.calls.records import Record

# Part of every key. MCP's own request IDs restart on each connection, so they name nothing.
_CALL_ID = "mcp"


class Identity(NamedTuple):
    principal: str
    tenant: str | None


class Calls:
    def __init__(self, app: Client) -> None:
        self._app = app
        self._tasks: set[asyncio.Task[Record]] = set()
        self._stopping = False

    async def make(self, who: Identity, name: str, arguments: Any, meta: Mapping[str, Any]) -> Record:
        if self._stopping:
            raise ExecutorError("The server is stopping, so nothing ran. Connect and call again.", code="stopping")
        work = self._make(who, name, arguments, meta)
        if not self._app.engine.catalog.tools:
            return await work
        # There may be no worker, so the call's waits and retries must outlive a cancelled request.
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    async def finish(self) -> None:
        """Let started tools end while their event loop still runs. A call that only waits stays in the ledger."""
        self._stopping = True
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=self._app.settings.lease_seconds)
            for task in unfinished:
                task.cancel()
            await self._app.aclose()

    async def _make(self, who: Identity, name: str, arguments: Any, meta: Mapping[str, Any]) -> Record:
        engine = self._app.engine
        key = _key(meta, engine.limits.id_length)
        options = RequestOptions(request_id=key or _CALL_ID, principal=who.principal, tenant=who.tenant)
        read_request(options, engine.limits)
        block = {"type": "tool_use", "id": _CALL_ID, "name": name, "input": arguments or {}}
        [call] = parse({"role": "assistant", "content": [block]}, engine.limits).calls
        if key:
            return (await self._perform(call, options))[0]
        return await keyless.call(engine, AsyncCaller(), call, who.principal, who.tenant, self._perform)

    async def _perform(self, call: ProposedCall, options: RequestOptions) -> tuple[Record, bool]:
        engine, caller, proposal = self._app.engine, AsyncCaller(), Proposal("anthropic", [call], [], "")
        if engine.catalog.tools:
            standing = await turns.execute(engine, caller, proposal, options, None)
            return standing.records[0], standing.replayed[0]
        [standing] = await turns.submit(engine, caller, [(proposal, options)])
        return await self._wait(standing.records[0]), standing.replayed[0]

    async def _wait(self, record: Record) -> Record:
        """For as long as there is a worker to wait for."""
        engine, caller, lease = self._app.engine, AsyncCaller(), self._app.settings.lease_seconds
        while True:
            began = time.monotonic()
            [record] = await waiter.wait(engine, caller, [record], lease)
            if time.monotonic() - began < lease:
                return record
            listing = (await caller.offload(engine.offloads, engine.catalog.published)).get(record.tool)
            if not (listing and listing.live):
                return record


def _key(meta: Mapping[str, Any], longest: int) -> str | None:
    """MCP gives the key no name, and one that we passed over would be unprotected, so any usual spelling counts."""
    found = {
        read_name("The idempotency key in _meta", value, longest)
        for name, value in meta.items()
        if value is not None and name.rpartition("/")[2].lower().replace("-", "").replace("_", "") == "idempotencykey"
    }
    if len(found) > 1:
        raise InvalidRequest("_meta holds idempotency keys that differ. Send one.")
    return found.pop() if found else None
