"""Move live calls' state to `jobs`, keep hashes in 16 bytes, and add permits and pauses. `calls` is rewritten once."""

from alembic import op

revision = "0002"
down_revision = "0001"

_JOBS = """
CREATE TABLE executor.jobs (
    ref text COLLATE "C" PRIMARY KEY,
    seq bigint NOT NULL,
    tenant_hash integer NOT NULL,
    principal_hash integer NOT NULL,
    tool text COLLATE "C" NOT NULL,
    status executor.status NOT NULL,
    version bigint NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    approved boolean NOT NULL DEFAULT false,
    effect executor.effect,
    arguments_digest uuid,
    explicit_digest uuid,
    intents uuid[],
    measures text,
    rule_id bigint,
    related text COLLATE "C",
    started_at timestamptz,
    raw text,
    defaults text,
    intent_window double precision,
    trace text,
    token bigint,
    queue text COLLATE "C" NOT NULL,
    due_at timestamptz,
    ready_at timestamptz NOT NULL,
    reserved_until timestamptz,
    waiting_for text COLLATE "C",
    crashes integer NOT NULL DEFAULT 0,
    checks integer NOT NULL DEFAULT 0,
    doubt boolean NOT NULL DEFAULT false,
    max_attempts integer,
    key_ttl double precision,
    keep_raw boolean,
    serial text COLLATE "C",
    retrying boolean,
    application text COLLATE "C",
    CONSTRAINT jobs_fit_their_status CHECK (
        CASE WHEN status = 'running' THEN due_at IS NOT NULL AND token = version
            WHEN status < 'running' THEN due_at IS NOT NULL AND raw IS NOT NULL
            ELSE status = 'unknown' END IS TRUE))
WITH (autovacuum_vacuum_scale_factor = 0.02);
DO $$ BEGIN
    ALTER TABLE executor.jobs ALTER raw SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;  -- a server built without it uses its slower default
END $$;

LOCK executor.calls;
INSERT INTO executor.jobs
SELECT ref, seq, hashtext(coalesce(tenant, '')), hashtext(principal), tool, status, stamp, attempts, approved, effect,
    arguments_digest::uuid, explicit_digest::uuid, intents::uuid[], measures, rule_id, related, started_at, raw,
    defaults, intent_window, trace, token, queue, due_at, ready_at, NULL, waiting_for, crashes, checks, doubt,
    max_attempts, key_ttl, keep_raw, serial
FROM executor.calls WHERE status <= 'running' OR status = 'unknown';

CREATE INDEX jobs_due ON executor.jobs (status, queue, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_by_lane ON executor.jobs (hashtext(queue), tenant_hash, principal_hash, due_at)
    WHERE status = 'pending';
CREATE INDEX jobs_waiting ON executor.jobs (waiting_for, seq) WHERE waiting_for IS NOT NULL;
CREATE INDEX jobs_serialized ON executor.jobs (serial) WHERE serial IS NOT NULL;
CREATE INDEX jobs_in_the_way ON executor.jobs (coalesce(explicit_digest, arguments_digest), left(ref, 11))
    WHERE status IN ('awaiting_approval', 'unknown') OR approved;
"""

_CALLS = """
DROP INDEX executor.calls_by_status;
ALTER TABLE executor.calls RENAME stamp TO version;
ALTER TABLE executor.calls
    DROP CONSTRAINT calls_fit_their_status,
    DROP raw, DROP defaults, DROP intent_window, DROP trace, DROP token, DROP queue, DROP due_at, DROP ready_at,
    DROP waiting_for, DROP crashes, DROP checks, DROP doubt, DROP max_attempts, DROP key_ttl, DROP keep_raw,
    DROP serial,
    ALTER status DROP NOT NULL,
    ADD failure executor.status,
    ADD denied_digest uuid;
ALTER TABLE executor.calls
    ALTER fingerprint TYPE uuid USING fingerprint::uuid,
    ALTER context_digest TYPE uuid USING context_digest::uuid,
    ALTER arguments_digest TYPE uuid USING arguments_digest::uuid,
    ALTER explicit_digest TYPE uuid USING explicit_digest::uuid,
    ALTER intents TYPE uuid[] USING intents::uuid[],
    ALTER status TYPE executor.status USING CASE WHEN status > 'running' THEN status END,
    ALTER failure TYPE executor.status USING CASE WHEN status > 'succeeded' THEN status END,
    ALTER denied_digest TYPE uuid USING CASE WHEN status = 'denied' AND code = 'denied_by_person'
        THEN coalesce(explicit_digest, arguments_digest)::uuid END,
    ADD CONSTRAINT calls_end_with_an_answer CHECK (status IS NULL OR (status > 'running' AND answer IS NOT NULL));
CREATE INDEX calls_by_failure ON executor.calls (failure, seq) WHERE failure IS NOT NULL;
CREATE INDEX calls_denied ON executor.calls (denied_digest, left(ref, 11)) WHERE denied_digest IS NOT NULL;

ALTER TABLE executor.intents ALTER hash TYPE uuid USING hash::uuid;
"""

_OTHERS = """
CREATE TABLE executor.permits (
    token bigint PRIMARY KEY,
    kind text NOT NULL,
    ref text COLLATE "C" NOT NULL,
    tool text COLLATE "C" NOT NULL,
    serial text COLLATE "C",
    expires_at timestamptz NOT NULL);
CREATE INDEX permits_by_call ON executor.permits (ref);

CREATE TABLE executor.pauses (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tool text COLLATE "C" NOT NULL,
    after_loss boolean NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL,
    paused_at timestamptz NOT NULL,
    resumed_at timestamptz);
CREATE UNIQUE INDEX pauses_in_force ON executor.pauses (tool, after_loss) WHERE resumed_at IS NULL;
CREATE TRIGGER versioned AFTER INSERT OR UPDATE OR DELETE ON executor.pauses
    FOR EACH ROW EXECUTE FUNCTION executor.change_policy_version();
-- A role that may pause need not be one that may change the policy.
ALTER FUNCTION executor.change_policy_version() SECURITY DEFINER SET search_path = pg_catalog, pg_temp;

-- Stable, so that it sees only a hold that its statement's guard on the policy sees too.
CREATE FUNCTION executor.require_hold(since timestamptz) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
    BEGIN
        IF EXISTS (SELECT FROM executor.pauses WHERE after_loss AND coalesce(resumed_at, 'infinity') > since) THEN
            RETURN true;
        END IF;
        RAISE SQLSTATE 'EXL01' USING MESSAGE = 'the ledger has lost a commit that this client saw';
    END $$;
GRANT EXECUTE ON FUNCTION executor.require_hold TO PUBLIC;

ALTER TABLE executor.workers ADD applications text[] NOT NULL DEFAULT '{}', ADD trouble text;
DELETE FROM executor.workers;  -- all have been stopped, and each says again what it has when it starts
"""


def upgrade() -> None:
    connection = op.get_bind()
    connection.exec_driver_sql(_JOBS + _CALLS + _OTHERS)
    if connection.exec_driver_sql("SELECT 1 FROM executor.calls LIMIT 1").first():
        connection.exec_driver_sql("ANALYZE executor.calls, executor.jobs, executor.intents")


def downgrade() -> None:
    raise RuntimeError("There is no way back: an older release would not see the calls in `jobs`.")
