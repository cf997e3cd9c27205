"""Tools with a far side to check, and people who use the console over HTTP."""

import html
import re
import time
from contextlib import ExitStack
from itertools import count

import httpx2
import psycopg

from executor import ToolError, Unknown
from executor.testing import propose
from executor.web import keys


class Bank:
    """Refunds need approval; a transfer goes through and then loses its answer."""

    def __init__(self, app, path):
        self.app, self._path, self._requests = app, path, count()
        path.touch()
        app.policy.add(principal="*", tool="*", decision="allow")
        app.policy.add(principal="*", tool="refund", decision="approve", when="args.cents > 100")

        @app.tool(effect="external", once_per=("order",))
        def refund(order: str, cents: int, note: str = "", password: str = "") -> dict[str, int]:
            """Refund an order."""
            self._record(f"refund {order} {cents}")
            return {"refunded": cents}

        @app.tool(effect="external")
        def transfer(account: str) -> None:
            """Move money."""
            self._record(f"transfer {account}")
            raise Unknown("The bank hung up.")

        @app.tool(effect="read")
        def echo(text: str, fail: bool = False) -> str:
            """Say it back."""
            if fail:
                raise ToolError(text)
            return text

    @property
    def effects(self):
        return self._path.read_text().splitlines()

    def call(self, tool, arguments, **options):
        options = {"request_id": f"req-{next(self._requests)}", "principal": "bot"} | options
        return self.app.execute(propose((tool, arguments)), **options).outcomes[0].reference

    def refund(self, order="A-1", cents=500, note="", **options):
        return self.call("refund", {"order": order, "cents": cents, "note": note}, **options)

    def status(self, reference):
        return self.app.outcome(reference).status

    def wait_for(self, reference, status):
        deadline = time.monotonic() + 15
        while self.status(reference) != status:
            assert time.monotonic() < deadline, self.status(reference)
            time.sleep(0.02)

    def _record(self, line):
        with self._path.open("a") as file:
            print(line, file=file)


class Person(httpx2.Client):
    def send_form(self, path, **fields):
        """With the token of a page that they have open."""
        token = re.search(r'name="csrf" value="(\w+)"', self.get("/sign-in").text)[1]
        return self.post(path, data={"csrf": token, **fields})

    def decide(self, reference, decision, reason="Checked", **more):
        return self.send_form(f"/calls/{reference}", decision=decision, reason=reason, **more)

    def listed(self, path, **query):
        page = self.get(path, params=query or None)
        assert page.status_code == 200
        return references(page)

    @property
    def signed_in(self):
        return self.get("/").url.path == "/"


class Desk(ExitStack):
    def __init__(self, app, url):
        super().__init__()
        self.app, self.url = app, url

    def stranger(self):
        return self.enter_context(Person(base_url=self.url, follow_redirects=True, trust_env=False))

    def person(self, role="operator", principal="on-call", tenant=None):
        person = self.stranger()
        person.key, person.secret = keys.create(self.app, principal=principal, role=role, tenant=tenant, actor="test")
        person.send_form("/sign-in", key=person.secret)
        assert person.signed_in
        return person


def references(page):
    return list(dict.fromkeys(re.findall(r'href="/calls/(op_\w+)"', page.text)))


def text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.text)).split())


def fill(app, calls, *, status="'succeeded'", tenant="NULL", seconds=3000, gap=1):
    """Adds calls spread evenly over the last `seconds`. `status` and `tenant` are SQL over the call's number, n."""
    with psycopg.connect(app.engine.database.url, autocommit=True) as connection:  # ours would give up on the wait
        connection.execute(f"""
            WITH made AS (
                SELECT n, 'op_' || md5(n::text) AS ref, ({status})::executor.status AS s,
                    now() - {seconds} * (1 - n::float8 / {calls}) * interval '1s' AS t
                FROM generate_series(1, {calls}) n),
            live AS (
                INSERT INTO executor.jobs (
                    ref, seq, tenant_hash, principal_hash, tool, status, version, queue, raw, due_at, ready_at)
                SELECT ref, n * {gap}, 0, 0, 'echo', s, 1, 'executor', '', now() + interval '1 day', t
                FROM made WHERE s < 'running' OR s = 'unknown')
            INSERT INTO executor.calls (
                ref, seq, tenant, principal, request_id, call_id, wire, tool, fingerprint, context_digest, arguments,
                status, failure, version, answer, code, created_at, started_at, finished_at)
            OVERRIDING SYSTEM VALUE
            SELECT ref, n * {gap}, {tenant}, 'bot', 'req-' || n, 'call', 'chat', 'echo', md5('')::uuid, md5('')::uuid,
                '{{}}', CASE WHEN s > 'running' THEN s END, CASE WHEN s > 'succeeded' THEN s END, 1,
                '{{"error": {{"code": "x", "message": "x"}}}}', CASE WHEN s > 'succeeded' THEN 'x' END,
                t, t + interval '5 ms', t + interval '5 ms' + (n % 100 + 1) * interval '1 ms'
            FROM made""")
        connection.execute("SELECT setval('executor.calls_seq_seq', max(seq)) FROM executor.calls")
