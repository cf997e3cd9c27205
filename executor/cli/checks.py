"""What `doctor` looks at. Each finding that is not `ok` says how to fix it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from executor import Client, wiring
from executor.broker import Publisher, broker_kind
from executor.cli import loading, terminal, views
from executor.cli.policy import known_tools
from executor.durations import spell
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
        ("calls", _calls, ["database", "schema"]),
        ("pauses", _pauses, ["database", "schema"]),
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
        [(is_standby, is_read_only)] = connection.execute(
            "SELECT pg_is_in_recovery(), current_setting('default_transaction_read_only')::bool"
        )
        if is_standby:
            raise DatabaseUnavailable(
                "The server is a standby or still recovering, so it is read-only and no call can be stored. "
                "Point EXECUTOR_DATABASE_URL at the primary, or promote this server."
            )
        if is_read_only:
            raise DatabaseUnavailable(
                "The database is read-only: default_transaction_read_only is on. Turn it off for the server, the "
                "database and the role. A hosted service may turn it on when the disk is full."
            )
        if database.standby.present and not durability.standby_answers(connection, _STANDBY_SECONDS):
            raise DatabaseUnavailable(
                f"No synchronous standby confirmed a commit within {_STANDBY_SECONDS} s, so calls and reads wait. "
                "Start the standby, or see pg_stat_replication on the primary."
            )
        standby = " and a synchronous standby" if database.standby.present else ""
        storage = "storage that EXECUTOR_DURABLE_WITHOUT_FSYNC trusts" if settings.durable_without_fsync else "fsync on"
        yield "ok", f"PostgreSQL {info.server_version // 10000}, {place}, with {storage}{standby}."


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
    yield from _missing_applications(client, live)
    for worker in live:
        if worker.trouble:
            yield "failed", f"{worker.id} makes no progress. {worker.trouble} See `worker_stalled` in its log."
        if worker.overrunning:
            stuck = f"{worker.id} has {worker.overrunning} call(s) stuck past their timeout."
            yield "warning", f"{stuck} Restart it to free their threads, and give the tool's own requests a timeout."


def _missing_applications(client: Client, live: list[workers.WorkerInfo]) -> _Findings:
    stranded = gauges.without_their_application(client.engine.database.run, live)
    for (queue, application), count in sorted(stranded.items()):
        yield (
            "failed",
            f"{count:,} call(s) on {queue} are for the application {application}, which no live worker there has. "
            f"Start its worker. If its code has only moved, set EXECUTOR_APPLICATION={application} on the worker.",
        )


def _calls(client: Client) -> _Findings:
    run, seconds = client.engine.database.run, client.settings.start_within_seconds
    near, expired = gauges.near_expiry(run, seconds), gauges.expired_in_last_hour(run)
    fix = "Add workers, or raise EXECUTOR_START_WITHIN_SECONDS."
    for queue, count in sorted(near.items()):
        yield "warning", f"{count:,} on {queue} have used over half of their {spell(seconds)} to start. {fix}"
    if expired:
        many = f"{expired:,}{' or more' if expired == gauges.MOST_SKIPPED else ''}"
        listing = "See `executor calls list --status skipped`."
        yield "warning", f"{many} did not start in time and were skipped in the last hour. {listing} {fix}"
    if not (near or expired):
        yield "ok", "None is near its limit for starting, or has passed it in the last hour."


def _pauses(client: Client) -> _Findings:
    pauses = client.pauses()
    if not pauses:
        yield "ok", "Nothing is paused."
    for pause in pauses:
        since = terminal.plain(pause.since)
        if pause.after_loss:
            yield "failed", f"Every side effect has been held since {since}. {views.HOLD_STEPS}"
        else:
            fix = f"To go on, run `{views.resuming_command(pause.tool)}`."
            yield "warning", f"{pause.actor} paused {pause.tool} at {since} ({pause.reason.rstrip('.')}). {fix}"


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
