"""The ledger. `executor/ledger/tables.py` says what each table and column is for."""

from alembic import op

revision = "0001"
down_revision = None

_SCHEMA = """
CREATE TYPE executor.status AS ENUM (
    'pending', 'awaiting_approval', 'running', 'succeeded', 'failed', 'rejected', 'denied', 'skipped', 'duplicate',
    'conflict', 'unknown');
CREATE TYPE executor.effect AS ENUM ('read', 'transactional', 'idempotent', 'external');

CREATE TABLE executor.calls (
    ref text COLLATE "C" PRIMARY KEY,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    tenant text COLLATE "C",
    principal text COLLATE "C" NOT NULL,
    request_id text COLLATE "C" NOT NULL,
    turn bigint,
    turn_id text COLLATE "C",
    ordering text,
    call_id text NOT NULL,
    wire text NOT NULL,
    tool text COLLATE "C" NOT NULL,
    fingerprint text NOT NULL,
    context_digest text NOT NULL,
    raw text,
    defaults text,
    arguments text,
    labels jsonb,
    intent_window double precision,
    trace text,
    status executor.status NOT NULL,
    stamp bigint NOT NULL,
    token bigint,
    queue text COLLATE "C" NOT NULL,
    due_at timestamptz,
    ready_at timestamptz NOT NULL,
    waiting_for text COLLATE "C",
    attempts integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    checks integer NOT NULL DEFAULT 0,
    doubt boolean NOT NULL DEFAULT false,
    approved boolean NOT NULL DEFAULT false,
    effect executor.effect,
    max_attempts integer,
    key_ttl double precision,
    keep_raw boolean,
    arguments_digest text,
    explicit_digest text,
    intents text[],
    serial text COLLATE "C",
    measures text,
    rule_id bigint,
    answer text,
    code text,
    related text COLLATE "C",
    related_status executor.status,
    created_at timestamptz NOT NULL,
    started_at timestamptz,
    finished_at timestamptz,
    pruned_at timestamptz,
    CONSTRAINT calls_fit_their_status CHECK (
        CASE WHEN status = 'running' THEN due_at IS NOT NULL AND token = stamp
            WHEN status < 'running' THEN due_at IS NOT NULL AND raw IS NOT NULL
            WHEN status = 'unknown' THEN answer IS NOT NULL
            ELSE due_at IS NULL AND raw IS NULL AND answer IS NOT NULL END IS TRUE));
DO $$ BEGIN
    ALTER TABLE executor.calls
        ALTER raw SET COMPRESSION lz4, ALTER arguments SET COMPRESSION lz4, ALTER answer SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;  -- a server built without it uses its slower default
END $$;
CREATE INDEX calls_by_age ON executor.calls (seq);
CREATE INDEX calls_by_principal ON executor.calls (principal, seq);
CREATE INDEX calls_by_tool ON executor.calls (tool, seq);
CREATE INDEX calls_by_tenant ON executor.calls (tenant, seq) WHERE tenant IS NOT NULL;
CREATE INDEX calls_by_status ON executor.calls (status, seq) WHERE code IS NOT NULL;
CREATE INDEX calls_by_label ON executor.calls USING gin (labels) WHERE labels IS NOT NULL;
CREATE INDEX calls_due ON executor.calls (status, queue, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_waiting ON executor.calls (waiting_for, seq) WHERE waiting_for IS NOT NULL;
CREATE INDEX calls_serialized ON executor.calls (serial) WHERE serial IS NOT NULL;
CREATE INDEX calls_by_holder ON executor.calls (related) WHERE related IS NOT NULL;

CREATE TABLE executor.turns (id text COLLATE "C" PRIMARY KEY, members text[] NOT NULL);
CREATE TABLE executor.intents (hash text COLLATE "C" PRIMARY KEY, ref text COLLATE "C" NOT NULL);
CREATE TABLE executor.keyless (hash text COLLATE "C" PRIMARY KEY, request_id text COLLATE "C" NOT NULL);

CREATE TABLE executor.events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL,
    kind text NOT NULL,
    ref text COLLATE "C",
    status executor.status,
    actor text,
    attempt integer,
    code text,
    reason text,
    rule_id bigint);
CREATE INDEX events_by_call ON executor.events (ref);

CREATE FUNCTION executor.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN RAISE insufficient_privilege USING MESSAGE = 'the audit trail is append-only'; END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON executor.events
    FOR EACH STATEMENT EXECUTE FUNCTION executor.refuse_change();

CREATE TABLE executor.rules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    definition jsonb NOT NULL,
    summary text NOT NULL,
    added_at timestamptz,
    removed_at timestamptz);

-- Random, so that no process mistakes a restored or rebuilt policy for the one that it has cached.
CREATE TABLE executor.policy_version (version bigint PRIMARY KEY);
INSERT INTO executor.policy_version VALUES (hashtextextended(gen_random_uuid()::text, 0));
CREATE FUNCTION executor.change_policy_version() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE executor.policy_version SET version = hashtextextended(gen_random_uuid()::text, 0);
        RETURN NULL;
    END $$;
CREATE TRIGGER versioned AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON executor.rules
    FOR EACH STATEMENT EXECUTE FUNCTION executor.change_policy_version();

CREATE TABLE executor.meters (
    principal text COLLATE "C",
    rule_id bigint,
    bucket text COLLATE "C",
    total numeric NOT NULL,
    PRIMARY KEY (principal, rule_id, bucket));

CREATE TABLE executor.charges (
    ref text COLLATE "C",
    rule_id bigint,
    principal text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    amount numeric NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (ref, rule_id));
CREATE INDEX charges_by_expiry ON executor.charges (principal, rule_id, bucket, expires_at);

CREATE TABLE executor.workers (
    id text PRIMARY KEY,
    queues text[] NOT NULL,
    tools text NOT NULL,
    lease_seconds double precision NOT NULL,
    concurrency integer NOT NULL,
    running integer NOT NULL,
    overrunning integer NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false);

CREATE TABLE executor.replays (minute timestamptz PRIMARY KEY, count bigint NOT NULL);

CREATE TABLE executor.api_keys (
    hash text COLLATE "C" PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    principal text COLLATE "C" NOT NULL,
    role text NOT NULL,
    tenant text COLLATE "C",
    created_at timestamptz NOT NULL,
    revoked_at timestamptz);

CREATE TABLE executor.sessions (
    hash text COLLATE "C" PRIMARY KEY,
    key_id text COLLATE "C",
    principal text COLLATE "C" NOT NULL,
    expires_at timestamptz NOT NULL);

CREATE TABLE executor.commit_guards (
    token bigint PRIMARY KEY,
    absent bigint NOT NULL
        CONSTRAINT tool_must_not_commit REFERENCES executor.commit_guards DEFERRABLE INITIALLY DEFERRED);
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_SCHEMA)


def downgrade() -> None:
    raise RuntimeError(
        "Dropping the ledger would let every stored call run again. Drop the schema by hand if you must."
    )
