"""A response's calls and their answers."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from executor import formats
from executor.calls import OPEN, Answer, Format, JsonObject, Outcome
from executor.engine.answering import answers
from executor.engine.requests import read_timeout
from executor.engine.runtime.callers import AsyncCaller, Caller, block
from executor.engine.turns import TurnState
from executor.engine.waiting import waiter

if TYPE_CHECKING:
    from executor.engine.process.engine import Engine


class Turn:
    """The calls as they stood when last seen. It is also the handle to wait on: `turn.wait()` or `await turn`."""

    __slots__ = ("_engine", "_outcomes", "_standing")

    def __init__(self, engine: Callable[[], "Engine"], standing: TurnState) -> None:
        self._engine = engine
        self._standing = standing
        self._outcomes: list[Outcome] | None = None

    @property
    def format(self) -> Format:
        return self._standing.proposal.format

    @property
    def text(self) -> str:
        """What the model said beside its calls."""
        return self._standing.proposal.text

    @property
    def references(self) -> list[str]:
        return [record.ref for record in self._standing.records]

    @property
    def settled(self) -> bool:
        """Whether every call has ended. One that waits for approval has not."""
        return not any(record.status in OPEN for record in self._standing.records)

    @property
    def outcomes(self) -> list[Outcome]:
        """One for each call, in the order proposed."""
        if self._outcomes is None:
            self._outcomes = list(map(answers.outcome, self._standing.records, self._standing.replayed))
        return self._outcomes

    @property
    def results(self) -> list[JsonObject]:
        """One for each call, under its own ID and in the format that the response came in."""
        return formats.results(self.format, self._answers())

    @property
    def unanswered(self) -> list[JsonObject]:
        """The items that the provider expects the application to answer, and that we did not."""
        return list(self._standing.proposal.unanswered)

    @property
    def contents(self) -> list[str]:
        """The JSON text inside each result, for a framework that writes the messages itself."""
        return [answer.content for answer in self._answers()]

    @property
    def messages(self) -> list[JsonObject]:
        """What to append to the transcript: the model's own output, then the results."""
        return formats.messages(self.format, self._standing.proposal.output, self.results)

    def wait(self, timeout: float | None = None) -> "Turn":
        """Return the turn once each call has ended or waits for a person, or as it stands after `timeout` seconds."""
        return block(self._wait(Caller(), timeout))

    async def async_wait(self, timeout: float | None = None) -> "Turn":
        return await self._wait(AsyncCaller(), timeout)

    def __await__(self) -> Generator[Any, None, "Turn"]:
        return self.async_wait().__await__()

    def __repr__(self) -> str:
        parts = [f"{record.ref} {record.status}" for record in self._standing.records]
        parts += [f"{len(self.unanswered)} unanswered"] if self.unanswered else []
        return f"<Turn {', '.join(parts) or 'no calls'}>"

    def _answers(self) -> list[Answer]:
        return list(map(answers.answer, self._standing.proposal.calls, self._standing.records))

    async def _wait(self, caller: Caller, timeout: float | None) -> "Turn":
        proposal, records, replayed, submitted_at, rows = self._standing
        records = await waiter.wait(self._engine(), caller, records, read_timeout(timeout), submitted_at, rows)
        self._standing, self._outcomes = TurnState(proposal, records, replayed, rows=rows), None
        return Turn(self._engine, self._standing)
