"""The declared schema. A test shows that the migrations build exactly this."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    MetaData,
    Numeric,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ENUM, JSONB

from executor.calls import Effect, Status
from executor.keys import REQUEST_PREFIX_LENGTH

SCHEMA = "executor"
REVISION = "0002"

metadata = MetaData(schema=SCHEMA)

Key = Text(collation="C")  # compared as bytes: quick, and safe from changes to the system's locales
Time = DateTime(timezone=True)
StatusType = ENUM(*(status.value for status in Status), name="status", metadata=metadata)
EffectType = ENUM(*(effect.value for effect in Effect), name="effect", metadata=metadata)


# For finding the live calls that stop an equal one although they hold no intent: see `repeats`.
IN_THE_WAY = "status IN ('awaiting_approval', 'unknown') OR approved"
STATED_DIGEST = "coalesce(explicit_digest, arguments_digest)"
OF_REQUEST = f"left(ref, {REQUEST_PREFIX_LENGTH})"


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=None if default is None else text(default))


def _carried_over(*, status_required: bool) -> list[Column[Any]]:
    return [
        Column("status", StatusType, nullable=not status_required),
        _required("version", BigInteger),  # random, and new with each transition, which it guards
        _required("attempts", Integer, "0"),
        _required("approved", Boolean, "false"),
        Column("effect", EffectType),
        Column("arguments_digest", Uuid),  # validated, with defaults
        Column("explicit_digest", Uuid),  # validated, without; NULL if that is the same
        Column("intents", ARRAY(Uuid)),  # the hashes that it took
        Column("measures", Text),  # what budgets need to count it again
        Column("rule_id", BigInteger),
        Column("related", Key),  # also while it is pending, if it is to share that call's ending
        Column("started_at", Time),
    ]


# The history: a row is written when a call is accepted, and once more when it ends. A success changes no indexed
# column, so that update can stay on its page. Payloads are ASCII-escaped JSON in `text`: `jsonb` refuses NUL, reorders
# keys and rewrites numbers. Hashes have 128 bits, which `uuid` holds in 16 bytes.
calls = Table(
    "calls",
    metadata,
    Column("ref", Key, primary_key=True),
    Column("seq", BigInteger, Identity(always=True), nullable=False),
    # What was proposed.
    Column("tenant", Key),
    _required("principal", Key),
    _required("request_id", Key),
    Column("turn", BigInteger),
    Column("turn_id", Key),  # only when the response had several calls
    Column("ordering", Text),  # `stop` or `continue`; NULL when the call waits for no other
    _required("call_id", Text),
    _required("wire", Text),  # the format, and how the call must be answered in it
    _required("tool", Key),
    _required("fingerprint", Uuid),
    _required("context_digest", Uuid),
    Column("arguments", Text),  # redacted
    Column("labels", JSONB(none_as_null=True)),
    _required("created_at", Time),
    # How it ended. Until then `status` is NULL, and the `_carried_over` columns are to be read from `jobs`.
    *_carried_over(status_required=False),
    Column("answer", Text),  # the bytes that the model is given
    Column("code", Text),
    Column("related_status", StatusType),
    Column("failure", StatusType),  # its status, unless that is `succeeded`
    Column("denied_digest", Uuid),  # of its arguments, if a person denied it
    Column("finished_at", Time),
    Column("pruned_at", Time),
    CheckConstraint("status IS NULL OR (status > 'running' AND answer IS NOT NULL)", name="calls_end_with_an_answer"),
    Index("calls_by_age", "seq"),
    Index("calls_by_principal", "principal", "seq"),
    Index("calls_by_tool", "tool", "seq"),
    Index("calls_by_tenant", "tenant", "seq", postgresql_where=text("tenant IS NOT NULL")),
    Index("calls_by_failure", "failure", "seq", postgresql_where=text("failure IS NOT NULL")),
    Index("calls_by_label", "labels", postgresql_using="gin", postgresql_where=text("labels IS NOT NULL")),
    Index("calls_by_holder", "related", postgresql_where=text("related IS NOT NULL")),
    Index("calls_denied", "denied_digest", text(OF_REQUEST), postgresql_where=text("denied_digest IS NOT NULL")),
)

# The live state: a row for each call that is open or `unknown`. Claims, leases and waits change only this table.
jobs = Table(
    "jobs",
    metadata,
    Column("ref", Key, primary_key=True),
    _required("seq", BigInteger),
    _required("tenant_hash", Integer),  # workers take turns between tenants, and between a tenant's principals
    _required("principal_hash", Integer),
    _required("tool", Key),
    *_carried_over(status_required=True),
    Column("raw", Text),  # arguments and context, only while the call may still run or be reconciled
    Column("defaults", Text),  # the values that default factories first made, for as long as `raw`
    Column("intent_window", Double),  # set when equal calls are one operation across requests, for so many seconds
    Column("trace", Text),
    Column("token", BigInteger),  # the version that the latest claim gave it
    _required("queue", Key),
    Column("due_at", Time),  # when to look again: a start, the lease's end, an approval's end, the reconciler
    _required("ready_at", Time),  # since when it is free to start
    Column("reserved_until", Time),  # a worker is checking it
    Column("waiting_for", Key),
    _required("crashes", Integer, "0"),
    _required("checks", Integer, "0"),  # of an `unknown` call; of a transactional one, its lost transactions
    _required("doubt", Boolean, "false"),  # an earlier attempt may have had its effect
    # The terms under which it runs, so that recovery needs neither the tool nor the same deploy.
    Column("max_attempts", Integer),
    Column("key_ttl", Double),
    Column("keep_raw", Boolean),
    Column("retrying", Boolean),  # while it is `unknown`, workers go on trying it with its key
    Column("application", Key),  # whose code it is for, once a process that has that code has seen it
    Column("serial", Key),  # only while it holds its `serialize_by` value
    CheckConstraint(
        "CASE WHEN status = 'running' THEN due_at IS NOT NULL AND token = version"
        " WHEN status < 'running' THEN due_at IS NOT NULL AND raw IS NOT NULL"
        " ELSE status = 'unknown' END IS TRUE",
        name="jobs_fit_their_status",
    ),
    Index("jobs_due", "status", "queue", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    Index(
        "jobs_by_lane",
        text("hashtext(queue)"),
        *("tenant_hash", "principal_hash", "due_at"),
        postgresql_where=text("status = 'pending'"),
    ),
    Index("jobs_waiting", "waiting_for", "seq", postgresql_where=text("waiting_for IS NOT NULL")),
    Index("jobs_serialized", "serial", postgresql_where=text("serial IS NOT NULL")),
    Index("jobs_in_the_way", text(STATED_DIGEST), text(OF_REQUEST), postgresql_where=text(IN_THE_WAY)),
)

# See `calls/permits.py`.
permits = Table(
    "permits",
    metadata,
    Column("token", BigInteger, primary_key=True, autoincrement=False),
    _required("kind", Text),
    _required("ref", Key),
    _required("tool", Key),
    Column("serial", Key),
    _required("expires_at", Time),
    Index("permits_by_call", "ref"),
)

# The calls of one response in their order, each as "reference fingerprint tool".
turns = Table("turns", metadata, Column("id", Key, primary_key=True), _required("members", ARRAY(Text)))

# A row for each intent that a call holds. The primary key is what makes a second effect impossible.
intents = Table(
    "intents",
    metadata,
    Column("hash", Uuid, primary_key=True),
    _required("ref", Key),
)

# The request that equal calls with no key share: see `keyless_requests`.
keyless = Table("keyless", metadata, Column("hash", Key, primary_key=True), _required("request_id", Key))

# Append-only: a trigger refuses UPDATE, DELETE and TRUNCATE.
events = Table(
    "events",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    _required("at", Time),
    _required("kind", Text),
    Column("ref", Key),
    Column("status", StatusType),
    Column("actor", Text),
    Column("attempt", Integer),
    Column("code", Text),
    Column("reason", Text),
    Column("rule_id", BigInteger),
    Index("events_by_call", "ref"),
)

# A removed rule keeps its row, so that old calls can still name it. A trigger changes `policy_version`.
rules = Table(
    "rules",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    _required("definition", JSONB),
    _required("summary", Text),
    Column("added_at", Time),  # set just after the commit that adds it, so every later claim has seen it
    Column("removed_at", Time),
)

policy_version = Table("policy_version", metadata, Column("version", BigInteger, primary_key=True, autoincrement=False))

# A pause that has ended keeps its row. A trigger changes `policy_version`.
pauses = Table(
    "pauses",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    _required("tool", Key),
    _required("after_loss", Boolean),
    _required("actor", Text),
    _required("reason", Text),
    _required("paused_at", Time),
    Column("resumed_at", Time),
    Index("pauses_in_force", "tool", "after_loss", unique=True, postgresql_where=text("resumed_at IS NULL")),
)

# Running totals for budgets, and the charges that make them up. Both can be rebuilt from `calls`.
meters = Table(
    "meters",
    metadata,
    Column("principal", Key, primary_key=True),
    Column("rule_id", BigInteger, primary_key=True),
    Column("bucket", Key, primary_key=True),
    _required("total", Numeric),
)

charges = Table(
    "charges",
    metadata,
    Column("ref", Key, primary_key=True),
    Column("rule_id", BigInteger, primary_key=True),
    _required("principal", Key),
    _required("bucket", Key),
    _required("amount", Numeric),
    _required("expires_at", Time),
    Index("charges_by_expiry", "principal", "rule_id", "bucket", "expires_at"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    _required("queues", ARRAY(Text)),
    _required("tools", Text),
    _required("lease_seconds", Double),
    _required("concurrency", Integer),
    _required("running", Integer),
    _required("overrunning", Integer),
    _required("started_at", Time),
    _required("seen_at", Time),
    _required("stopped", Boolean, "false"),
    _required("applications", ARRAY(Text), "'{}'"),  # of its tools
    Column("trouble", Text),  # why it makes no progress
)

# Replays write nothing as they happen; each process adds its count now and then.
replays = Table("replays", metadata, Column("minute", Time, primary_key=True), _required("count", BigInteger))

# A revoked key keeps its row, so that the audit trail can still name it.
api_keys = Table(
    "api_keys",
    metadata,
    Column("hash", Key, primary_key=True),
    Column("id", Key, nullable=False, unique=True),
    _required("principal", Key),
    _required("role", Text),
    Column("tenant", Key),
    _required("created_at", Time),
    Column("revoked_at", Time),
)

# Who is signed in to the console. A session from a sign-in link has no key.
sessions = Table(
    "sessions",
    metadata,
    Column("hash", Key, primary_key=True),
    Column("key_id", Key),
    _required("principal", Key),
    _required("expires_at", Time),
)

# Always empty once committed: see `tool_transaction`.
commit_guards = Table(
    "commit_guards",
    metadata,
    Column("token", BigInteger, primary_key=True, autoincrement=False),
    Column(
        "absent",
        BigInteger,
        ForeignKey("commit_guards.token", name="tool_must_not_commit", deferrable=True, initially="DEFERRED"),
        nullable=False,
    ),
)
