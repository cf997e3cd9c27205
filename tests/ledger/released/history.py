"""A history with calls in every status. `0001.json` is what the code of commit 32f9f1c stored and answered for it.

To write such a file, put that release's checkout first on PYTHONPATH and run this one with an empty database's URL.
"""

import json
import sys
import threading

import psycopg

from executor import Executor, ToolError, Unknown

TABLES = ["rules", "calls", "turns", "intents", "keyless", "events", "meters", "charges"]
PERSON = {"actor": "finance", "reason": "checked"}


def application(database_url, done, hang=None):
    app = Executor(database_url=database_url)

    def declare(name, **options):
        def tool(order: str, cents: int = 5):
            if order == "refused":
                raise ToolError("No such order.")
            if order == "unsure":
                raise Unknown
            if order == "hangs" and hang:
                hang.wait()
            done.append(f"{name} {order}")
            return {"receipt": len(done), "password": "hunter2hunter2"}

        app.tool(name=name, **options)(tool)

    declare("look", effect="read")
    declare("send", effect="external")
    declare("bump", effect="external", repeatable=True)
    declare("refund", effect="external", once_per=("order",))
    declare("wire", effect="external")
    declare("spend", effect="external")
    return app


def request(request_id, *calls):
    """Each call is a tool, an order and an ID. Without IDs, it is a Gemini response."""
    if len(calls[0]) == 2:
        parts = [{"functionCall": {"name": name, "args": {"order": order}}} for name, order in calls]
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        response = {"responseId": f"r-{calls[0][1]}", "candidates": [candidate]}
    else:
        blocks = [{"type": "tool_use", "id": id_, "name": name, "input": {"order": o}} for name, o, id_ in calls]
        response = {"type": "message", "role": "assistant", "content": blocks, "stop_reason": "tool_use"}
    return {"response": response, "request_id": request_id, "principal": "bot"}


ENDED = [
    request("plain", ("look", "A", "a"), ("send", "A", "b"), ("refund", "A", "c")),
    request("plain", ("send", "A", "again")),
    request("plain", ("send", "B", "b")),
    request("failing", ("send", "refused", "a"), ("send", "C", "b"), ("absent", "C", "c")),
    request("unsure", ("bump", "unsure", "a")),
    request("no IDs", ("bump", "D"), ("look", "D")),
    request("no IDs", ("bump", "E")),
    request("no ID", ("look", "F")),
    request("budget", ("spend", "G", "a"), ("spend", "H", "b")),
    request("erased", ("send", "I", "a")),
    request("denied", ("wire", "J", "a")),
]
TWINS = [request("twins", ("wire", "K", id_)) for id_ in "ab"]
APPROVED = request("approved", ("wire", "L", "a"), ("send", "L", "b"))
QUEUED = request("queued", ("send", "M", "a"))
RUNNING = request("running", ("send", "hangs", "a"))


def write(database_url):
    app = application(database_url, [], hang := threading.Event())
    app.migrate()
    app.policy.add(principal="*", tool="*", decision="allow")
    app.policy.add(principal="*", tool="wire", decision="approve")
    app.policy.add(principal="*", tool="spend", decision="allow", limit=1, per="1d")
    last = [app.execute(**one) for one in ENDED][-1]
    app.deny(last.references[0], **PERSON)
    app.prune(request_id="erased", actor="ops")
    for one in TWINS:
        app.execute(**one)
    app.approve(app.execute(**APPROVED).references[0], **PERSON)
    app.submit(**QUEUED)
    app.execute(**RUNNING, timeout=0.2)
    written = {
        "answers": [app.execute(**one).results for one in ENDED],
        "outcomes": [outcome.to_dict() for outcome in app.outcomes()],
        "events": [event.to_dict() for event in app.events()],
    }
    with psycopg.connect(database_url) as connection:
        written["tables"] = {
            name: connection.execute(f"SELECT json_agg(t) FROM executor.{name} t").fetchone()[0] or []
            for name in TABLES
        }
    hang.set()
    return written


if __name__ == "__main__":
    print(json.dumps(write(sys.argv[1]), separators=(",", ":")))
