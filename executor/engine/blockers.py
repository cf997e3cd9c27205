"""What a pending call waits behind: another call, a `serialize_by` value, or its tool's cap."""

from collections.abc import Mapping

from executor import keys
from executor.calls import Status
from executor.ledger import lookups
from executor.ledger.database import Run
from executor.ledger.records import Record

_SERIAL = "serial "


def serial_name(serial: str) -> str:
    return _SERIAL + serial


def cap_name(tool: str) -> str:
    return "tool " + tool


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
        ahead = blocker(run, record, known)
        if ahead is None:
            return False
        if ahead.status == Status.UNKNOWN:
            return ahead.ref != record.waiting_for
        record = ahead
    return record.status == Status.AWAITING_APPROVAL
