"""What a pending call waits behind: another call, a `serialize_by` value, its tool's cap, or a pause."""

from collections.abc import Collection, Mapping
from typing import Any

from executor import keys
from executor.calls import Pause, Status
from executor.ledger.access import pauses
from executor.ledger.calls import lookups, permits
from executor.ledger.calls.records import Record
from executor.ledger.connection.database import Run
from executor.tools import Tool

# Calls that wait for one of these stand in a line, and are woken one at a time.
# Each must sort after `q`, which is how `scheduling` tells them from references and pauses.
_SERIAL = "serial "
_CAP = "tool "


def serial_name(serial: str) -> str:
    return _SERIAL + serial


def cap_name(tool: str) -> str:
    return _CAP + tool


def pause_name(pause: Pause) -> str:
    return f"{pauses.WAITING}{pause.id}"


def is_pause(name: str | None) -> bool:
    return name is not None and name.startswith(pauses.WAITING)


def is_line(name: str | None) -> bool:
    return name is not None and name.startswith((_SERIAL, _CAP))


def openings(run: Run, names: Collection[str], tools: Mapping[str, Tool[Any, Any]]) -> dict[str, int | None]:
    """How many of the calls that wait for each name could go ahead now. None is all of them."""
    found: dict[str, int | None] = {}
    if refs := [name for name in names if name.startswith(keys.PREFIX)]:
        found |= dict.fromkeys(lookups.ended(run, refs))
    if paused := set(filter(is_pause, names)):
        found |= dict.fromkeys(paused.difference(map(pause_name, pauses.in_force(run))))
    if serials := [name.removeprefix(_SERIAL) for name in names if name.startswith(_SERIAL)]:
        held = lookups.serial_holders(run, serials).keys() | permits.serials_in_use(run, serials)
        found |= {serial_name(serial): 1 for serial in serials if serial not in held}
    for name in names:
        if name.startswith(_CAP) and (tool := tools.get(name.removeprefix(_CAP))):
            if tool.max_concurrency is None:
                found[name] = None
            elif (room := tool.max_concurrency - permits.usage(run, tool.name).running) > 0:
                found[name] = room
    return found


def blocker(run: Run, record: Record, known: Mapping[str, Record]) -> Record | None:
    name = record.waiting_for or ""
    if name.startswith(keys.PREFIX):
        return known.get(name) or lookups.read(run, [name]).get(name)
    if name.startswith(_SERIAL):
        return next(iter(lookups.serial_holders(run, [name.removeprefix(_SERIAL)]).values()), None)
    return None


def waits_for_person(run: Run, record: Record, known: Mapping[str, Record]) -> bool:
    """Directly, or behind a call that does. An `unknown` call holds up only those that share its serial value."""
    passed = set()
    while record.status == Status.PENDING and record.ref not in passed:
        passed.add(record.ref)
        if is_pause(record.waiting_for):
            return record.waiting_for in [*map(pause_name, pauses.in_force(run))]
        ahead = blocker(run, record, known)
        if ahead is None:
            return False
        if ahead.status == Status.UNKNOWN:
            return ahead.ref != record.waiting_for
        record = ahead
    return record.status == Status.AWAITING_APPROVAL
