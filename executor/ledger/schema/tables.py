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
    text,
)
from sqlalchemy.dialects.postgresql import ENUM, JSONB

from executor.calls import Effect, Status

SCHEMA = "executor"
REVISION = "0002"

metadata = MetaData(schema=SCHEMA)

Key = Text(collation="C")  # compared as bytes: quick, and safe from changes to the system's locales
Time = DateTime(timezone=True)
StatusType = ENUM(*(status.value for status in Status), name="status", metadata=metadata)
EffectType = ENUM(*(effect.value for effect in Effect), name="effect", metadata=metadata)

# The calls that stop an equal one although they hold no intent: see `repeats`.
IN_THE_WAY = (
    "status IN ('awaiting_approval', 'unknown') OR code = 'denied_by_person' OR (approved AND status < 'succeeded')"
)


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=None if default is None else text(default))


# Every index here is paid for by every call, so most are partial. Payloads are ASCII-escaped JSON in `text`:
# `jsonb` refuses NUL, reorders keys and rewrites numbers.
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
    _required("fingerprint", Text),
    _required("context_digest", Text),
    Column("raw", Text),  # arguments and context, only while the call may still run or be reconciled
    Column("defaults", Text),  # the values that default factories first made, for as long as `raw`
    Column("arguments", Text),  # redacted
    Column("labels", JSONB(none_as_null=True)),
    Column("intent_window", Double),  # set when equal calls are one operation across requests, for so many seconds
    Column("trace", Text),
    # Where it stands.
    _required("status", StatusType),
    _required("stamp", BigInteger),  # random, and new with each transition, which it guards
    Column("token", BigInteger),  # the stamp of the latest claim
    _required("queue", Key),
    Column("due_at", Time),  # when to look again: a start, the lease's end, an approval's end, the reconciler
    _required("ready_at", Time),  # since when it is free to start
    Column("waiting_for", Key),
    _required("attempts", Integer, "0"),
    _required("crashes", Integer, "0"),
    _required("checks", Integer, "0"),  # by the reconciler
    _required("doubt", Boolean, "false"),  # an earlier attempt may have had its effect
    _required("approved", Boolean, "false"),
    # The terms under which it runs, so that recovery needs neither the tool nor the same deploy.
    Column("effect", EffectType),
    Column("max_attempts", Integer),
    Column("key_ttl", Double),
    Column("keep_raw", Boolean),
    Column("arguments_digest", Text),  # validated, with defaults
    Column("explicit_digest", Text),  # validated, without
    Column("intents", ARRAY(Text)),  # the hashes that it took
    Column("serial", Key),  # only while it holds its `serialize_by` value
    Column("measures", Text),  # what budgets need to count it again
    Column("rule_id", BigInteger),
    # How it ended.
    Column("answer", Text),  # the bytes that the model is given
    Column("code", Text),
    Column("related", Key),  # also while it is pending, if it is to share that call's ending
    Column("related_status", StatusType),
    _required("created_at", Time),
    Column("started_at", Time),
    Column("finished_at", Time),
    Column("pruned_at", Time),
    CheckConstraint(
        "CASE WHEN status = 'running' THEN due_at IS NOT NULL AND token = stamp"
        " WHEN status < 'running' THEN due_at IS NOT NULL AND raw IS NOT NULL"
        " WHEN status = 'unknown' THEN answer IS NOT NULL"
        " ELSE due_at IS NULL AND raw IS NULL AND answer IS NOT NULL END IS TRUE",
        name="calls_fit_their_status",
    ),
    Index("calls_by_age", "seq"),
    Index("calls_by_principal", "principal", "seq"),
    Index("calls_by_tool", "tool", "seq"),
    Index("calls_by_tenant", "tenant", "seq", postgresql_where=text("tenant IS NOT NULL")),
    Index("calls_by_status", "status", "seq", postgresql_where=text("code IS NOT NULL")),
    Index("calls_by_label", "labels", postgresql_using="gin", postgresql_where=text("labels IS NOT NULL")),
    Index("calls_due", "status", "queue", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    Index("calls_waiting", "waiting_for", "seq", postgresql_where=text("waiting_for IS NOT NULL")),
    Index("calls_serialized", "serial", postgresql_where=text("serial IS NOT NULL")),
    Index("calls_by_holder", "related", postgresql_where=text("related IS NOT NULL")),
    Index(
        "calls_in_the_way",
        text("coalesce(explicit_digest, arguments_digest)"),
        "tool",
        "ref",
        postgresql_where=text(IN_THE_WAY),
    ),
)

# The calls of one response in their order, each as "reference fingerprint tool".
turns = Table("turns", metadata, Column("id", Key, primary_key=True), _required("members", ARRAY(Text)))

# A row for each intent that a call holds. The primary key is what makes a second effect impossible.
intents = Table(
    "intents",
    metadata,
    Column("hash", Key, primary_key=True),
    _required("ref", Key),
)

# The request that equal calls with no key share: see `recent`.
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
