"""The policy table. Every change is audited, and changes the version that claims are guarded by."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from executor.errors import DatabaseUnavailable
from executor.ledger.connection.database import Database, Run, as_json
from executor.policy import Rule

Edit = Callable[[list[Rule]], tuple[Sequence[Rule], Sequence[Rule]]]


def version(run: Run) -> int:
    return int(run("SELECT version FROM executor.policy_version")[0][0])


def in_force(run: Run) -> tuple[int, list[Rule]]:
    """The version and its rules, from one snapshot."""
    rows = run(
        """SELECT version, id, definition FROM executor.policy_version
           LEFT JOIN executor.rules ON removed_at IS NULL ORDER BY id"""
    )
    return rows[0][0], [Rule.from_fields(fields, id=id_, check=False) for _, id_, fields in rows if id_ is not None]


def summary(run: Run, rule_id: int) -> str | None:
    """A rule as one line, even after its removal."""
    rows = run("SELECT summary FROM executor.rules WHERE id = $1::bigint", rule_id)
    return rows[0][0] if rows else None


def edit(database: Database, plan: Edit, actor: str) -> tuple[list[Rule], list[Rule]]:
    """Add and remove the rules that `plan` picks from those in force, all or nothing. Returns both lists."""
    changed: tuple[list[Rule], list[Rule]] = [], []

    def work(run: Run) -> None:
        nonlocal changed
        run("SELECT FROM executor.policy_version FOR UPDATE")
        before = in_force(run)[1]
        added, removed = plan(before)
        if not (added or removed):
            return  # if an earlier try committed and only its reply was lost, what it changed is the answer
        if removed:
            run(
                """WITH gone AS (
                       UPDATE executor.rules SET removed_at = clock_timestamp()
                       WHERE id = ANY(ARRAY(SELECT json_array_elements_text($1::json)::bigint)) RETURNING id),
                   m AS (DELETE FROM executor.meters WHERE rule_id IN (SELECT id FROM gone)),
                   c AS (DELETE FROM executor.charges WHERE rule_id IN (SELECT id FROM gone))
                   INSERT INTO executor.events (at, kind, actor, rule_id)
                   SELECT clock_timestamp(), 'rule_removed', $2, id FROM gone""",
                as_json([rule.id for rule in removed]),
                actor,
            )
        if added:
            run(
                """WITH new AS (
                       INSERT INTO executor.rules (definition, summary)
                       SELECT * FROM json_to_recordset($1::json) AS r(definition jsonb, summary text) RETURNING id)
                   INSERT INTO executor.events (at, kind, actor, rule_id)
                   SELECT clock_timestamp(), 'rule_added', $2, id FROM new""",
                as_json([{"definition": rule.fields(), "summary": str(rule)} for rule in added]),
                actor,
            )
        known = {rule.id for rule in before}
        changed = [rule for rule in in_force(run)[1] if rule.id not in known], list(removed)

    database.transact(work)
    if changed[0]:
        with suppress(DatabaseUnavailable):  # until then, budgets count generously
            database.run("UPDATE executor.rules SET added_at = clock_timestamp() WHERE added_at IS NULL")
    return changed
