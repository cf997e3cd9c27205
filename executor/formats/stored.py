"""What the ledger keeps of a response's format, so that another process can answer its calls. A stored format."""

import json
from collections.abc import Sequence
from typing import cast

from executor.calls import Format, JsonObject, ProposedCall
from executor.formats import ownership
from executor.formats.proposal import Proposal
from executor.formats.writing import rebuild


def wire(proposal: Proposal, call: ProposedCall) -> str:
    """Words, the first of them the format, and then a JSON object if there is more to say."""
    words = proposal.format + " custom" * call.custom + " unnamed" * (call.sent_id is None)
    if not (call.caller or proposal.unanswered):
        return words
    more = {"caller": call.caller, "unanswered": list(map(ownership.outline, proposal.unanswered))}
    return f"{words} {json.dumps(more, separators=(',', ':'))}"


def call(wire: str, call_id: str, name: str, arguments: JsonObject) -> ProposedCall:
    words, more = _split(wire)
    sent_id = None if "unnamed" in words else call_id
    return ProposedCall(call_id, name, arguments, sent_id, custom="custom" in words, caller=more.get("caller"))


def proposal(wire: str, calls: Sequence[ProposedCall]) -> Proposal:
    words, more = _split(wire)
    format = cast(Format, words[0])
    return Proposal(format, list(calls), rebuild(format, calls), "", unanswered=more.get("unanswered", []))


def _split(wire: str) -> tuple[list[str], JsonObject]:
    words, brace, more = wire.partition("{")
    return words.split(), json.loads(brace + more) if brace else {}
