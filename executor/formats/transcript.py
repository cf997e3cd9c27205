"""Where a conversation stands, told from its transcript alone and the same in every format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from executor.calls import JsonObject
from executor.formats import ownership, responses, writing
from executor.formats.proposal import Proposal
from executor.formats.shapes import as_object, is_object

_RESULT_TYPES = ("function_call_output", "custom_tool_call_output", "tool_result")


def is_result(item: JsonObject) -> bool:
    """Whether this has the shape of the answers that we write."""
    return bool(
        item.get("role") == "tool"
        or item.get("type") in _RESULT_TYPES
        or item.get("functionResponse")
        or item.get("function_response")
    )


def answered_turns(messages: Sequence[Any]) -> int:
    """How many of the model's responses have had their calls answered. It is part of a call's key."""
    return sum(is_answer for is_answer, _ in groupby(messages, _holds_results))


@dataclass(frozen=True, slots=True)
class Ending:
    """The model's output at the end of a transcript, and the answers that it has had so far."""

    output: list[JsonObject]
    answers: list[JsonObject]
    end: int  # where the output ends, and the messages that hold the answers begin
    number: int  # of its turn

    @property
    def response(self) -> Any:
        """The output, to be read again. A bare list that holds a result would be refused as a transcript."""
        return {"object": "response", "output": self.output} if any(map(is_result, self.output)) else self.output

    def has_results(self, proposal: Proposal) -> bool:
        """Whether our own calls have been answered. Their results are always written together."""
        return any(map(is_result, self._spare(proposal)))

    def unanswered(self, proposal: Proposal) -> list[JsonObject]:
        """The items that are still the application's to answer."""
        answered = set(map(ownership.answered_id, self.answers)) - {""}
        if len(self._spare(proposal)) > len(proposal.calls):
            answered.add("")  # an item with no ID can only be matched by counting
        return [item for item in proposal.unanswered if answered.isdisjoint(_ids(item))]

    def _spare(self, proposal: Proposal) -> list[JsonObject]:
        theirs = set(map(ownership.item_id, proposal.unanswered)) - {""}
        return [answer for answer in self.answers if ownership.answered_id(answer) not in theirs]


def endings(messages: Sequence[Any]) -> Iterator[Ending]:
    """Each way to read the end of a transcript, shortest first.

    A Responses output can hold results that the provider wrote, which look like ours. So an output that is still open
    may have begun before any of the results that precede it, and only the ledger knows which.
    """
    replies = list(takewhile(bool, map(_answers, reversed(messages))))[::-1]
    end = len(messages) - len(replies)
    answers = [answer for reply in replies for answer in reply]
    # Responses has many items for one response, each with a type. The others have one message.
    items = list(takewhile(_is_item, map(_view, reversed(messages[:end]))))[::-1]
    if all(map(is_result, items)):
        output = [message for message in map(_view, messages[:end][-1:]) if _is_output(message)]
        yield Ending(output, answers, end, answered_turns(messages[:end]))
        return

    open_at = _open_places([*items, *answers])
    written: list[JsonObject] = []
    if any(_is_ours(items[place]) for place in open_at):
        # We answer all our calls at once, so while one is open, the results of such calls are the provider's.
        calls = {ownership.item_id(item) for item in items if _is_ours(item)}
        written = [answer for answer in answers if ownership.answered_id(answer) in calls]
        answers = [answer for answer in answers if ownership.answered_id(answer) not in calls]
    number = answered_turns(messages[:end])
    for start in reversed(range(len(items))):
        if is_result(items[start]) or (start and not is_result(items[start - 1])):
            continue
        if not open_at or start <= open_at[0]:
            yield Ending(items[start:] + written, answers, end, number)
        number -= 1


def regrouped(proposal: Proposal, replies: Sequence[Any]) -> list[Any]:
    """Our answers and the application's, as one message where the provider wants that: in call order, then the rest."""
    if proposal.format not in ("anthropic", "gemini") or len(replies) < 2:
        return list(replies)
    asked = [part for message in proposal.output for part in _parts(message)]
    places = {ownership.item_id(part): place for place, part in enumerate(asked)}

    def place(part: Any) -> int:
        view = _view(part)
        return places.get(ownership.answered_id(view), 0) if ownership.is_answer(view) else len(asked)

    parts = [part for reply in map(_view, replies) for part in _parts(reply) or [reply]]
    return writing.messages(proposal.format, [], sorted(parts, key=place))


def _open_places(items: Sequence[JsonObject]) -> list[int]:
    """Where the calls are that no later item answers."""
    answered = {ownership.answered_id(item): place for place, item in enumerate(items) if ownership.is_answer(item)}
    return [
        place
        for place, item in enumerate(items)
        if (responses.argument_field(item) or ownership.asks_application(item))
        and ownership.item_id(item)
        and all(answered.get(one, -1) < place for one in _ids(item))
    ]


def _is_ours(item: JsonObject) -> bool:
    return bool(responses.argument_field(item)) and not ownership.qualifiers(item)


def _is_item(item: JsonObject) -> bool:
    """Whether a Responses output could hold this."""
    return "type" in item and (_is_output(item) or is_result(item))


def _ids(item: JsonObject) -> list[Any]:
    """The answer to a local shell call has only an `id`, and applications fill it from either of the call's."""
    return [ownership.item_id(item), *([str(item["id"])] if item.get("id") else [])]


def _view(entry: Any) -> JsonObject:
    return as_object(entry, "a message") if is_object(entry) else {"role": "user"}  # Gemini takes bare text


def _parts(message: JsonObject) -> list[Any]:
    parts = message.get("content") or message.get("parts")
    return parts if isinstance(parts, list) else []


def _is_output(item: JsonObject) -> bool:
    if item.get("role") in ("assistant", "model") or item.get("type") == "additional_tools":
        return True
    return "type" in item and "role" not in item and not is_result(item)


def _answers(entry: Any) -> list[JsonObject]:
    message = _view(entry)
    if message.get("role") in ("assistant", "model"):
        return []  # a hosted tool's result is part of the model's output
    if ownership.is_answer(message):
        return [message]
    return list(filter(ownership.is_answer, map(_view, _parts(message))))


def _holds_results(entry: Any) -> bool:
    message = _view(entry)
    return is_result(message) or any(is_result(_view(part)) for part in _parts(message))
