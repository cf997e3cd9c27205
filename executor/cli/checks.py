"""What `doctor` looks at. Each finding that is not `ok` says how to fix it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from executor import Client, wiring
from executor.broker import Publisher, broker_kind
from executor.cli import loading
from executor.cli.policy import known_tools
from executor.errors import DatabaseUnavailable, ExecutorError
from executor.ledger.access import workers
from executor.ledger.connection import durability
from executor.ledger.reporting import gauges
from executor.ledger.schema.tables import REVISION
from executor.policy.doubts import doubts
from executor.policy.patterns import matches
from executor.settings import EMBEDDED

State = Literal["ok", "warning", "failed", "skipped"]
_Findings = Iterator[tuple[State, str]]

_BROKERS = {"pgmq": "PGMQ, in the ledger's database", "redis": "Redis", "rabbitmq": "RabbitMQ"}
_STANDBY_SECONDS = 3


class Finding(NamedTuple):
    name: str
    state: State
    message: str


def examine(target: str | None, require_worker: bool) -> Iterator[Finding]:
    try:
        client = loading.find_client(target)
        broker = broker_kind(client.settings.broker_url)
    except ExecutorError as error:
        yield Finding("settings", "failed", error.message)
        return
    checks: list[tuple[str, Callable[[Client], _Findings], list[str]]] = [
        ("database", _database, []),
        ("schema", _schema, ["database"]),
        ("broker", _broker, ["database", "schema"] if broker == "pgmq" else []),
        ("workers", partial(_workers, required=require_worker), ["database", "schema"]),
        ("policy", _policy, ["database", "schema"]),
    ]
    failed = []
    with client:
        for name, check, needs in checks:
            if blocker := next((need for need in needs if need in failed), None):
                yield Finding(name, "skipped", f"Fix the {blocker} first.")
                continue
            try:
                yield from (Finding(name, *finding) for finding in check(client))
            except ExecutorError as error:
                failed.append(name)
                yield Finding(name, "failed", error.message)


def _database(client: Client) -> _Findings:
    settings, database = client.settings, client.engine.database
    with database.translating(), database.connect(check_schema=False) as connection:
        info = connection.info
        place = f"database {info.dbname} at {info.host}:{info.port}"
        if (settings.database_url or "").strip() == EMBEDDED:
            place = f"embedded in {wiring.embedded_folder(settings)}"
        if database.standby.present and not durability.standby_answers(connection, _STANDBY_SECONDS):
            raise DatabaseUnavailable(
                f"No synchronous standby confirmed a commit within {_STANDBY_SECONDS} s, so calls and reads wait. "
                "Start the standby, or see pg_stat_replication on the primary."
            )
        standby = " and a synchronous standby" if database.standby.present else ""
        yield "ok", f"PostgreSQL {info.server_version // 10000}, {place}, with fsync on{standby}."


def _schema(client: Client) -> _Findings:
    client.engine.database.connect().close()
    yield "ok", f"At revision {REVISION}."


def _broker(client: Client) -> _Findings:
    url = client.settings.broker_url
    publisher = Publisher(url, lambda: client.engine.database.url, client.attached)
    publisher.check()
    yield "ok", "The attached Celery application's." if publisher.attached else f"{_BROKERS[broker_kind(url)]}."


def _workers(client: Client, required: bool) -> _Findings:
    run = client.engine.database.run
    live = [worker for worker in workers.known(run) if worker.live]
    served = {queue for worker in live for queue in worker.queues}
    stranded = gauges.due_by_queue(run).keys() - served
    if live:
        running, slots = sum(worker.running for worker in live), sum(worker.concurrency for worker in live)
        yield "ok", f"{len(live)} live, on {', '.join(sorted(served))}, with {running} of {slots} slots in use."
    elif not stranded:
        yield "failed" if required else "warning", "None is live, so submitted calls would wait. Run `executor worker`."
    for queue in sorted(stranded):
        yield "failed", f"Calls are due on {queue}, which no worker serves. Run `executor worker --queue {queue}`."
    for queue in sorted({listing.queue for listing in client.listings()} - served - stranded) if live else ():
        yield "warning", f"A tool uses {queue}, which no worker serves. Run `executor worker --queue {queue}`."
    for worker in live:
        if worker.overrunning:
            stuck = f"{worker.id} has {worker.overrunning} call(s) stuck past their timeout."
            yield "warning", f"{stuck} Restart it to free their threads, and give the tool's own requests a timeout."


def _policy(client: Client) -> _Findings:
    rules = client.policy.rules()
    if not rules:
        yield "warning", "There are no rules, so every call is denied. Run `executor policy add` or `policy apply`."
        return
    yield "ok", f"{len(rules)} rule(s) in force."
    names = [listing.name for listing in client.listings()]
    granting = {rule.tool for rule in rules if rule.decision != "deny"}
    if closed := [name for name in names if not any(matches(pattern, name) for pattern in granting)]:
        yield "warning", f"No rule allows {', '.join(closed)}. Add one with `executor policy add`."
    tools = known_tools(client)
    for rule in rules:
        for _, doubt in doubts(rule, tools):
            yield (
                "warning",
                f"Rule {rule.id}: {doubt.rstrip('?')}. To remove it, run `executor policy remove {rule.id}`.",
            )
