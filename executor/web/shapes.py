"""The API's queries, bodies and replies. Only queries are validated with these: the engine checks bodies."""

import re
from typing import Annotated, Any, Literal

from fastapi import Path
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from executor.calls import Effect, Event, Format, JsonObject, Outcome, Pause, Status
from executor.engine.admin.searches import EVENT_PAGE
from executor.engine.requests import MOST_LABELS
from executor.ledger.reporting.queries import PAGE

__all__ = ["Outcome"]

LONGEST_WAIT = 3600


def _with_plus(moment: Any) -> Any:
    """A `+` that was pasted into a URL unescaped arrives as a space."""
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", moment) if isinstance(moment, str) else moment


Reference = Annotated[str, Path(description="A call's reference: `op_` and 32 hexadecimal digits")]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Moment = Annotated[AwareDatetime, BeforeValidator(_with_plus)]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not pass for no filter


class Search(_Closed):
    request_id: str | None = Field(None, description="Only this request's")
    principal: str | None = Field(None, description="Only this principal's")
    tenant: str | None = Field(None, description="Only this tenant's")
    turn: Count | None = Field(None, description="Only those submitted with this `turn`")
    tool: str | None = Field(None, description="Only this tool's")
    status: list[Status] = Field([], description="Only calls that now have one of these; repeat it for each")
    label: list[Annotated[str, Field(pattern="=")]] = Field([], description="`NAME=VALUE`; repeat it for each")
    since: Moment | None = Field(None, description="From this time on")
    until: Moment | None = Field(None, description="Before this time")


class CallQuery(Search):
    cursor: str | None = Field(None, description="The previous page's `cursor`")
    limit: int = Field(PAGE, ge=1, le=PAGE, description="Calls in a page")
    newest_first: bool = Field(False, description="Reverses the order")


class EventQuery(Search):
    after: Count = Field(0, description="The previous page's `cursor`")
    limit: int = Field(PAGE, ge=1, le=EVENT_PAGE, description="Events in a page")


class ToolQuery(_Closed):
    format: Format | None = Field(None, description="Makes `items` the value for that provider's `tools`")


class Submission(_Closed):
    response: JsonObject | list[Any] | str = Field(
        description="The provider's response or a list of its stream's events; or either as text, "
        "in JSON, JSON Lines or server-sent events"
    )
    request_id: Name | None = Field(
        None, description="Your own ID for the request, the same on every retry. Required without `Idempotency-Key`"
    )
    wait: float | None = Field(
        0,
        ge=0,
        le=LONGEST_WAIT,
        description="Seconds to wait until each call has ended, is paused or waits for a person",
    )
    turn: Count | None = Field(None, description="The response's number, if the provider restarts its call IDs")
    principal: Name | None = Field(None, description="The key decides it; any other value is refused")
    tenant: Name | None = Field(None, description="If the key is bound to a tenant, any other value is refused")
    context: JsonObject | None = Field(None, description="Facts that you vouch for, such as the signed-in customer")
    labels: dict[str, str] | None = Field(None, max_length=MOST_LABELS, description="To find the calls by later")
    ordered: bool | None = Field(True, description="False runs all the calls at once")
    on_failure: Literal["stop", "continue"] | None = Field("stop", description="What follows a side effect that failed")
    same_within: float | None = Field(
        None, gt=0, description="Seconds for which equal calls are one operation, even in different requests"
    )


class Decision(_Closed):
    reason: Name = Field(description="Why. It is redacted, and kept in the audit trail")


class Resolution(Decision):
    status: Literal["succeeded", "failed"] = Field(description="Whether the effect happened")
    result: Any = Field(None, description="What the model is told of a success")


class Pausing(Decision):
    tool: Name = Field(description="A tool's name, or a pattern such as `refund_*`")


class Turn(BaseModel):
    messages: list[JsonObject] = Field(description="Append to the transcript: the model's output, then `results`")
    results: list[JsonObject] = Field(description="The answers, in the format that the response came in")
    outcomes: list[Outcome] = Field(description="One for each call, in the order proposed")
    unanswered: list[JsonObject] = Field(description="Items of the model's output that you must answer yourself")


class CallPage(BaseModel):
    items: list[Outcome]
    cursor: str | None = Field(description="For the next page; null after the last")


class Trail(BaseModel):
    items: list[Event]


class EventPage(Trail):
    cursor: int = Field(description="The next request's `after`, even if this page is empty")


class Tool(BaseModel):
    name: str
    description: str
    parameters: JsonObject = Field(description="A JSON Schema")
    effect: Effect


class ToolList(BaseModel):
    items: list[Tool] | list[JsonObject] = Field(description="With `format`, in that provider's own shape")


class PauseList(BaseModel):
    items: list[Pause]


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(description="Stable, for programs")
    detail: str = Field(description="For people")
