"""`check_tool` passes tools that keep their word, and names what is wrong with those that don't."""

import psycopg
import pytest
import sqlalchemy as sa

from executor import Executor, ToolContext, ToolError
from executor.errors import ExecutorError, InvalidRequest
from executor.testing import ToolCheckFailed
from executor.testing.crashes import die_at


class Bank:
    """A far side that every process sees."""

    def __init__(self, directory):
        self.paid, self.voided = directory / "paid", directory / "voided"
        self.paid.touch()
        self.voided.touch()

    def pay(self, key):
        if key in self.voided.read_text().split():
            raise ToolError("That key was voided.")
        with self.paid.open("a") as file:
            print(key, file=file)
        return {"paid": True}

    def has(self, key):
        return key in self.paid.read_text().split()

    def count(self):
        return len(self.paid.read_text().split())


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path)


@pytest.fixture
def app():
    return Executor(retry_seconds=0.02)


@pytest.fixture
def check(executor_ledger, app, bank):
    def check(effects=bank.count, arguments=lambda n: {"order": n}, **more):
        return executor_ledger.check_tool(app, "pay", arguments=arguments, effects=effects, **more)

    return check


def declare(app, bank, effect, *, deduplicates=False, **options):
    @app.tool(effect=effect, **options)
    def pay(ctx: ToolContext, order: int):
        return {"paid": True} if deduplicates and bank.has(ctx.idempotency_key) else bank.pay(ctx.idempotency_key)

    return pay


def table(report):
    return {trial.name: (trial.status, trial.effects) for trial in report.trials}


def failure(check, match, **options):
    with pytest.raises(ToolCheckFailed, match=match) as raised:
        check(**options)
    return {trial.name: (trial.status, trial.effects) for trial in raised.value.report.trials if trial.fault}


def test_an_external_tool_passes_and_is_left_unknown_by_a_crash(app, bank, check):
    declare(app, bank, "external", once_per=("order",))
    assert table(check()) == {
        "one call": ("succeeded", 1),
        "the same call again": ("succeeded", 1),
        "4 repeats at once": ("succeeded", 1),
        "asked again under a new call ID": ("duplicate", 1),
        "crash at received": ("succeeded", 1),
        "crash at accepted": ("unknown", 0),
        "crash at authorized": ("succeeded", 1),
        "crash at claimed": ("unknown", 0),
        "crash at returned": ("unknown", 1),
        "crash at recorded": ("succeeded", 1),
    }
    assert app.settings.database_url is None


def test_an_idempotent_tool_and_its_reconciler_pass(app, bank, check):
    @declare(app, bank, "idempotent", deduplicates=True, repeatable=True).reconcile
    async def find(ctx: ToolContext, order: int):
        return {"paid": True} if bank.has(ctx.idempotency_key) else None

    found = table(check())
    assert found["asked again under a new call ID"] == ("succeeded", 2)
    assert found["crash at returned"] == found["crash at returned, last attempt"] == ("succeeded", 1)
    assert found["crash at claimed, last attempt"] == ("unknown", 0)


def test_a_read_passes_with_its_own_check_and_leaves_the_policy_as_it_was(executor_ledger, app, check):
    @app.tool(effect="read")
    async def pay(order: int):
        return order

    @pay.authorize
    def owns(ctx: ToolContext, order: int):
        return ctx.context["customer"] == "c1"

    executor_ledger.use(app)
    assert set(table(check(context={"customer": "c1"})).values()) == {("succeeded", 0)}
    assert app.policy.rules() == []


def test_a_transactional_tool_passes(executor_ledger, app, check):
    @app.tool(effect="transactional")
    def pay(ctx: ToolContext, order: int):
        ctx.db.execute(sa.text("INSERT INTO paid VALUES (:order)"), {"order": order})

    with psycopg.connect(executor_ledger.url, autocommit=True) as db:
        db.execute("CREATE TABLE paid (id int)")
        found = table(check(effects=lambda: db.execute("SELECT count(*) FROM paid").fetchone()[0]))
    assert found["crash at written"] == ("succeeded", 1)


def test_a_tool_wrongly_declared_read_is_caught(app, bank, check):
    declare(app, bank, "read")
    assert failure(check, 'declared effect="read", but it had an effect') == {"one call": ("succeeded", 1)}


def test_a_tool_wrongly_declared_idempotent_is_caught(app, bank, check):
    declare(app, bank, "idempotent")
    assert failure(check, "same key had its effect again") == {"crash at returned": ("succeeded", 2)}


def test_a_tool_wrongly_declared_transactional_is_caught(app, bank, check):
    declare(app, bank, "transactional")
    assert failure(check, "outlived its rolled-back transaction") == {
        "crash at returned": ("succeeded", 2),
        "crash at written": ("succeeded", 2),
    }


@pytest.mark.parametrize("effect", ["external", "idempotent"])
def test_a_reconciler_that_calls_not_found_a_failure_is_caught(app, bank, check, effect):
    @declare(app, bank, effect, deduplicates=True).reconcile
    def find(ctx: ToolContext, order: int):
        if not bank.has(ctx.idempotency_key):
            raise ToolError("Not found.")
        return {"paid": True}

    assert set(failure(check, 'took "not found" for a failure').values()) == {("failed", 1)}


def test_a_reconciler_may_fail_a_call_that_it_has_made_impossible(app, bank, check):
    @declare(app, bank, "external").reconcile
    def find_or_void(ctx: ToolContext, order: int):
        if bank.has(ctx.idempotency_key):
            return {"paid": True}
        bank.voided.write_text(ctx.idempotency_key)
        raise ToolError("Voided.")

    assert table(check())["crash at claimed"] == ("failed", 0)


def test_a_reconciler_that_invents_a_success_is_caught(app, bank, check):
    declare(app, bank, "external").reconcile(lambda order: {"paid": True})
    assert failure(check, "reported a success, but nothing had happened")["crash at claimed"] == ("succeeded", 0)


def test_a_reconciler_that_denies_an_effect_is_caught(app, bank, check):
    @declare(app, bank, "external").reconcile
    def find(order: int):
        raise ToolError("No such payment.")

    assert failure(check, "but the effect had happened")["crash at returned"] == ("failed", 1)


def test_a_reconciler_that_never_finds_the_effect_is_caught(app, bank, check):
    declare(app, bank, "external").reconcile(lambda order: None)
    assert failure(check, "did not find it") == {"crash at returned": ("unknown", 1)}


def test_a_far_side_in_memory_cannot_pass_a_tool_by_hiding_the_dead_process(app, check):
    paid = []

    @app.tool(effect="idempotent")
    def pay(order: int):
        paid.append(order)

    assert "crash at recorded" in failure(check, "not in memory", effects=lambda: len(paid))


def test_a_check_that_could_prove_nothing_says_why(app, bank, check):
    with pytest.raises(InvalidRequest, match="has no tool 'pay'"):
        check()
    declare(app, bank, "external")
    with pytest.raises(InvalidRequest, match="Pass functions"):
        check(arguments={"order": 1})
    failure(check, "rejected .*order", arguments=lambda n: {"order": str(n)})
    failure(check, "rose by 0, not 1", effects=lambda: 0)


def test_a_process_that_ends_before_its_point_is_not_taken_for_a_crash():
    with pytest.raises(ExecutorError, match="never reached the point 'claimed'"):
        die_at("claimed", lambda: None, 10)
