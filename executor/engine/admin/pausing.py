"""Keeping tools from starting, in every process, and letting them again."""

from executor.calls import Pause
from executor.engine.admin.decisions import read_decision
from executor.engine.process.engine import Engine
from executor.engine.requests import read_name
from executor.errors import NotFound
from executor.ledger.access import pauses
from executor.telemetry.logs import log


def in_force(engine: Engine) -> list[Pause]:
    return list(engine.policy_cache.refresh().pauses)


def pause(engine: Engine, tool: str, actor: str, reason: str) -> list[Pause]:
    tool = read_name("tool", tool, engine.limits.id_length)
    actor, reason = read_decision(engine, actor, reason)
    pauses.add(engine.database.run, tool, actor, engine.catalog.redactor.text(reason))
    return in_force(engine)


def resume(engine: Engine, tool: str, actor: str, reason: str) -> list[Pause]:
    """End the pauses whose own pattern `tool` matches, and return them."""
    tool = read_name("tool", tool, engine.limits.id_length)
    actor, reason = read_decision(engine, actor, reason)
    engine.database.refresh_witness()  # a loss that this process has yet to notice would pause them again
    present = in_force(engine)
    ended = pauses.ended_by(tool, present)
    if not ended:
        others = f" These are paused, and are resumed by the same patterns: {', '.join(one.tool for one in present)}."
        raise NotFound(f"Nothing is paused as {tool}.{others if present else ''}")
    queues = pauses.end(engine.database, ended, actor, engine.catalog.redactor.text(reason))
    log().info("tools_resumed", pauses=[one.id for one in ended])
    engine.policy_cache.refresh()
    engine.notifier.wake_workers(queues)
    return ended
