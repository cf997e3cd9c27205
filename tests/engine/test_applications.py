"""Two applications on one ledger never run, or reject, each other's calls."""

import runpy

import pytest
from structlog.testing import capture_logs

from executor import Client
from executor.broker.worker import Worker
from executor.errors import ConfigurationError
from tests.support.proposals import chat
from tests.support.servers import wait_until

WHO = {"request_id": "req", "principal": "bot"}
REFUND = chat(("refund", {}))


@pytest.fixture
def application(app, make_app, tmp_path):
    """Each tool answers with the name of the module that it is written in."""

    def make(module, *tools, run_as=None, **settings):
        (path := tmp_path / f"{module}.py").write_text(f"def tool():\n    return {module!r}\n")
        made = make_app(**settings)
        for name in tools:
            made.tool(effect="external", name=name)(runpy.run_path(str(path), run_name=run_as or module)["tool"])
        return made

    return make


@pytest.mark.parametrize("others", [("bank", "refund"), ("bank", "loan"), ("shop", "loan")], ids=str)
def test_an_approved_call_waits_for_its_own_application(application, start_worker, others):
    shop = application("shop", "refund")
    start_worker(application(*others))
    shop.policy.add(principal="*", tool="refund", decision="approve")
    [reference] = shop.execute(REFUND, **WHO).references
    shop.approve(reference, actor="ops", reason="fine")

    assert not shop.turn(**WHO).wait(1.5).settled
    assert shop.execute(REFUND, **WHO).outcomes[0].result == "shop"


def test_a_submitted_call_waits_while_its_applications_worker_is_away(application, make_app, start_worker):
    shop = application("shop", "refund")
    start_worker(shop).stop()
    wait_until(lambda: shop._engine is None)
    start_worker(application("bank", "loan"))
    turns = [shop.submit(REFUND, **WHO), make_app(Client).submit(REFUND, request_id="other", principal="bot")]
    assert not turns[0].wait(1.5).settled and not turns[1].wait(0).settled
    assert make_app(Client).submit(chat(("invented", {})), turn=1, **WHO).wait(10).outcomes[0].status == "rejected"

    start_worker(shop)
    assert [turn.wait(10).outcomes[0].result for turn in turns] == ["shop"] * 2


def test_a_second_worker_with_another_tool_of_that_name_is_refused(application, start_worker):
    start_worker(application("shop", "refund"))
    with pytest.raises(ConfigurationError, match=r"refund belongs to the application bank.*EXECUTOR_APPLICATION=shop"):
        Worker(application("bank", "refund", "loan")).run()


def test_applications_whose_modules_share_a_name_are_told_apart_by_the_setting(application, start_worker):
    start_worker(application("tools", "refund", application="shop"))
    with pytest.raises(ConfigurationError, match="wrong code"):
        Worker(application("tools", "refund", application="bank")).run()


def test_code_that_has_moved_or_is_run_as_a_script_is_the_same_application(application, start_worker):
    turn = application("shop", "refund", run_as="__main__").submit(REFUND, **WHO)
    start_worker(application("store", "refund", application="shop"))
    assert turn.wait(10).outcomes[0].result == "store"
    start_worker(application("shop", "refund"))


def test_a_worker_says_whose_calls_it_leaves_waiting(application, start_worker):
    application("shop", "refund").submit(REFUND, **WHO)
    with capture_logs() as logs:
        start_worker(application("store", "refund"))
        [line] = wait_until(lambda: [line for line in logs if line["event"] == "calls_of_another_application"])
    assert line["applications"] == ["shop"]


def test_a_paused_call_is_neither_run_nor_expired_by_another_application(application, make_app, start_worker):
    shop, client = application("shop", "refund"), make_app(Client)
    worker = start_worker(shop)
    client.pause("refund")
    checked = client.submit(REFUND, **WHO).wait()
    worker.stop()
    wait_until(lambda: shop._engine is None)
    lender = start_worker(application("bank", "loan", start_within_seconds=0.3))
    assert not client.submit(REFUND, request_id="unchecked", principal="bot").wait(2).settled
    lender.stop()
    start_worker(application("bank", "refund"))
    client.resume("refund")
    assert not checked.wait(1.5).settled


def test_one_of_several_modules_can_move(application, make_app, start_worker):
    old = {name: application(module, name) for module, name in [("billing", "refund"), ("mail", "email")]}
    turns = [one.submit(chat((name, {})), request_id=name, principal="bot") for name, one in old.items()]
    new = application("payments", "refund", application="billing, mail")
    new.tool(effect="external", name="email")(old["email"].tools["email"].__wrapped__)
    start_worker(new)
    assert [turn.wait(10).outcomes[0].result for turn in turns] == ["payments", "mail"]


def test_a_packages_file_that_is_run_as_a_script_belongs_to_the_package(application, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    assert application("shop/agent", "refund", run_as="__main__").listings()[0].application == "shop"


def test_a_restart_of_the_database_does_not_bring_a_dead_worker_into_a_clash(application, make_app, start_worker):
    start_worker(old := application("billing", "refund")).stop()
    wait_until(lambda: old._engine is None)
    make_app(Client).engine.database.run(
        """UPDATE executor.workers SET stopped = false, seen_at = pg_postmaster_start_time() - interval '1 hour',
               lease_seconds = 1800 + extract(epoch FROM now() - pg_postmaster_start_time())"""
    )
    start_worker(application("payments", "refund"))
