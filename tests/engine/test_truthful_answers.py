"""Markers that would be written back, work that was never done, and notes that must hold for every code."""

import asyncio
import dataclasses
import io
import itertools
import json
import re
import sqlite3
import time
from collections import OrderedDict, namedtuple
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from types import MappingProxyType, SimpleNamespace
from typing import Any
from urllib.parse import quote

import httpx2
import pytest
from pydantic import BaseModel

from executor import Retry, Status, Unknown
from executor.engine.answering import notes
from executor.tools.lazy import find_lazy
from tests.support.docs import ROOT
from tests.support.proposals import chat

_ids = itertools.count()


def ask(app, name, /, **arguments):
    return app.execute(chat((name, arguments, f"call_{next(_ids)}")), request_id="req", principal="bot")


def note(turn):
    return json.loads(turn.contents[0])["note"]


@pytest.mark.parametrize("effect", ["external", "idempotent", "transactional"])
def test_a_redacted_config_is_not_written_back(app, tmp_path, effect):
    config = tmp_path / "config"
    config.write_text(original := "port = 80\npassword = hunter2hunter2\n")
    app.tool(effect="read", name="read")(lambda: config.read_text())

    @app.tool(effect=effect)
    def write(content: str):
        config.write_text(content)

    app.policy.add(principal="*", tool="write", decision="approve")
    [outcome] = ask(app, "write", content=ask(app, "read").outcomes[0].result.replace("80", "81")).outcomes
    assert (outcome.status, outcome.error.code, config.read_text()) == ("rejected", "redacted_argument", original)
    assert "Change only the parts that you can see" in outcome.error.message


@pytest.mark.parametrize(
    "held",
    [
        "https://shop.example/reset?token=[REDACTED]",
        quote("reset?token=[REDACTED]"),
        "&#91;REDACTED&#93;",
        r"\[REDACTED\]",
        {"deep": [{"[REDACTED]": 1}]},
        [1, "<too large>"],
        "<nested too deeply>",
    ],
)
def test_a_marker_stops_a_side_effect_unless_its_tool_opts_out(app, held):
    got = []

    def send(body: Any):
        got.append(body)

    app.tool(effect="external")(send)
    app.tool(effect="read", name="search")(send)
    app.tool(effect="external", name="quote", allow_redacted=True)(send)
    statuses = [ask(app, name, body=held).outcomes[0].status for name in ("send", "search", "quote")]
    assert (statuses, got) == (["rejected", "succeeded", "succeeded"], [held, held])
    assert ask(app, "send", body="The file was REDACTED [sic].").outcomes[0].status == "succeeded"


@pytest.mark.parametrize(
    ("effect", "status"), [("external", "unknown"), ("transactional", "failed"), ("read", "failed")]
)
def test_a_generator_inside_a_result_is_no_success(app, effect, status):
    sent = []
    app.tool(effect=effect, name="send")(lambda: {"sent": (sent.append(n) for n in range(3))})
    [outcome] = ask(app, "send").outcomes
    assert (outcome.status, sent) == (status, [])
    assert "lazy value (generator)" in outcome.error.message


@dataclasses.dataclass(slots=True)
class Slotted:
    _held: Any


class Plain:
    def __init__(self, held):
        self.held = held


class WithRepr(Plain):
    def __repr__(self):
        return "a receipt"


class Model(BaseModel):
    held: Any = None
    items: Iterable[int] | None = None


async def _later():
    yield 1


def _failed():
    future = Future()
    future.set_exception(OSError())
    return future


def _deep(held):
    for _ in range(5000):
        held = [held]
    return held


HOLDERS = [
    lambda held: {"a": [({"b": held},)]},
    lambda held: {held: 1},
    lambda held: OrderedDict(a={held}),
    lambda held: MappingProxyType({"a": held}).values(),
    lambda held: namedtuple("Row", "a")(held),
    lambda held: SimpleNamespace(a=Plain([Plain(held)])),
    lambda held: Model(held=[held]),
    lambda held: WithRepr([held]),
    Slotted,
    _deep,
]
LAZY = [
    lambda: (n for n in [1]),
    lambda: map(print, [1]),
    lambda: itertools.starmap(print, [[1]]),
    lambda: asyncio.sleep(0),
    _later,
    Future,
    _failed,
]


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_lazy_value_is_found_at_any_depth(holder):
    assert all(find_lazy(holder(make())) for make in LAZY)
    assert not find_lazy(holder("plain"))


def test_a_call_that_was_never_made_is_lazy():
    assert find_lazy({"sent": lambda: 1}) and find_lazy([partial(print, 1)]) and find_lazy(Model(items=iter([1])))


def test_finished_work_and_libraries_objects_are_not_lazy():
    spent, done, cycle = (n for n in [1]), Future(), []
    list(spent), done.set_result(1), cycle.append(cycle)
    reply = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200))).get("http://far.invalid")
    assert not find_lazy([spent, done, cycle, reply, io.BytesIO(b"x"), range(3), {}.items(), Plain(print), Plain, json])


class Paged:
    """As Slack's SDK answers: the whole reply, which can also be iterated for further pages."""

    def __iter__(self):
        self.pages = [self]
        return self

    def __next__(self):
        if not self.pages:
            raise StopIteration
        return self.pages.pop()

    def __str__(self):
        return "posted"


class Query:
    """It prints well, and does nothing until it is awaited."""

    def __await__(self):
        return asyncio.sleep(0, self).__await__()

    def __str__(self):
        return "UPDATE posts"


Posted = type("SlackResponse", (Paged,), {"__module__": "slack_sdk.web.slack_response"})
Saved = type("Model", (Query,), {"__module__": "tortoise.models"})  # a row, which gives itself when it is awaited


def test_a_finished_reply_is_a_success_although_it_can_be_iterated_or_awaited(app):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as far:
        far.execute("CREATE TABLE posts (text)")
        app.tool(effect="external", name="post")(lambda: Posted())
        app.tool(effect="external", name="save")(lambda: [Saved(), far.execute("INSERT INTO posts VALUES (1)")])
        [posted], [saved] = ask(app, "post").outcomes, ask(app, "save").outcomes
        assert (posted.result, saved.status) == (["posted"], "succeeded")
        assert find_lazy([far.execute("SELECT * FROM posts")]) and find_lazy([Query()]) and find_lazy([Paged()])


def test_an_unknown_with_no_reconciler_promises_no_check(app):
    @app.tool(effect="external")
    def pay():
        raise Unknown

    assert "will be checked" not in note(ask(app, "pay")) + note(ask(app, "pay"))


def test_a_budgets_denial_does_not_say_that_it_is_for_good(app):
    app.tool(effect="external", name="pay", repeatable=True)(lambda: None)
    app.policy.add(principal="*", tool="pay", decision="allow", limit=1, per="1s")
    ask(app, "pay")
    assert "may be allowed later" in note(ask(app, "pay"))
    time.sleep(1)
    assert ask(app, "pay").outcomes[0].status == "succeeded"


def test_a_check_that_raised_is_not_said_to_have_refused(app):
    app.tool(effect="external", name="pay")(lambda: None).authorize(lambda: 1 / 0)
    [outcome] = ask(app, "pay").outcomes
    assert (outcome.status, outcome.error.code) == ("denied", "authorize_failed")


def test_a_call_between_attempts_is_not_promised_to_run_or_said_not_to_have(app):
    @app.tool(effect="external")
    def pay():
        raise Retry(after=60)

    turn = app.execute(chat(("pay", {})), request_id="req", principal="bot", timeout=0.3)
    assert "will run" not in note(turn)
    app.cancel(turn.references[0], actor="ops", reason="too late")
    assert note(turn.wait(5)) == "This call had no effect."


def test_an_erased_read_may_be_made_again(app):
    app.tool(effect="read", name="look")(lambda: 1)
    response = chat(("look", {}))
    app.execute(response, request_id="req", principal="bot")
    app.prune(principal="bot", actor="ops")
    assert "new call" in note(app.execute(response, request_id="req", principal="bot"))


def test_a_note_forbids_another_call_only_where_that_is_right():
    """Over every code that the manual lists."""
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| [^|]+ \| (.+) \|$", (ROOT / "docs/errors.md").read_text().partition("## Exc")[0]
    )
    pairs = [(Status(status), code) for status, codes in rows for code in re.findall(r"`(\w+)`", codes)]
    assert len(pairs) > 30 and set(notes._BY_CODE) <= set(pairs)
    for status, code in pairs:
        text = notes.of_status(status, code).lower()
        assert ("do not" in text) == (status is Status.UNKNOWN or code == "denied_by_person"), code
        assert ("no effect" in text or "did not run" in text) == (status is not Status.UNKNOWN), code
        assert " will " not in text and " would " not in text
