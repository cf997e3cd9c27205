import re

from prometheus_client.parser import text_string_to_metric_families

from executor import Client
from executor.web import metrics
from tests.support.docs import ROOT
from tests.support.pausing import hold, stalled_worker
from tests.support.servers import wait_until
from tests.web.service import Shop, serving, submit


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_the_gauges_follow_the_ledger(service, app, start_worker):
    shop, caller = Shop(app), service.client()
    assert scrape(caller)["executor_queue_depth", "executor"] == 0
    submit(
        caller, ("hold", {}), ("vanish", {}), ("wire", {"amount": 1}), ("wire", {"amount": 2}), ordered=False, wait=0
    )
    before = scrape(caller)
    assert (before["executor_queue_depth", "executor"], before["executor_workers", "executor"]) == (4, 0)
    assert 0 < before["executor_queue_age_seconds", "executor"] < 30
    assert before["executor_open_age_seconds", "unknown"] == 0

    start_worker(app)
    expected = {("executor_open_calls", "running"): 1, ("executor_open_calls", "unknown"): 1}
    expected |= {("executor_open_calls", "awaiting_approval"): 2, ("executor_workers", "executor"): 1}
    expected |= {("executor_queue_depth", "executor"): 0, ("executor_queue_age_seconds", "executor"): 0}
    try:
        wait_until(lambda: expected.items() <= scrape(caller).items())
        ages = [value for key, value in scrape(caller).items() if key[0] == "executor_open_age_seconds"]
        assert [0 < age < 60 for age in ages] == [True] * 3
    finally:
        shop.release.set()
    [unknown] = app.outcomes(status="unknown")
    app.resolve(unknown.reference, status="failed", actor="olga", reason="checked")
    assert scrape(caller)["executor_open_calls", "unknown"] == 0


def test_the_gauges_of_bad_days(app, make_app):
    names = [("executor_side_effects_held",), ("executor_pauses",), ("executor_stalled_workers",)]
    names.append(("executor_calls_near_expiry", "executor"))
    with serving(make_app(Client, start_within_seconds=0.2)) as service:
        caller = service.client()
        assert [scrape(caller)[name] for name in names] == [0, 0, 0, 0]
        submit(caller, *[("refund", {})] * 4, ordered=False, wait=0)
        wait_until(lambda: scrape(caller)[names[-1]])
        hold(app)
        for name in "ab":
            app.pause(name)
        for name in "abc":
            stalled_worker(app, name)
        assert [scrape(caller)[name] for name in names] == [1, 2, 3, 4]


def test_no_label_takes_a_value_from_a_model_or_a_client(service, shop):
    caller = service.client(principal="CHOSEN", tenant="CHOSEN")
    for _ in range(2):
        submit(caller, ("CHOSEN", {}, "CHOSEN"), ("refund", {"CHOSEN": 1}), labels={"CHOSEN": "CHOSEN"})
    for path in ("/CHOSEN", "/v1/calls/CHOSEN"):
        caller.get(path)
    found = scrape(caller)
    assert "CHOSEN" not in str(found)
    assert found["executor_calls_total", "rejected", "_other"] >= 1
    assert found["executor_http_requests_total", "/v1/calls/{reference}", "404"] >= 1


def test_the_alerts_and_the_manual_name_the_metrics_that_exist(app):
    families = [family for family in metrics.registry(app).collect() if family.name.startswith("executor_")]
    exported = {family.name + "_total" * (family.type == "counter") for family in families}
    alerts, manual = (
        set(re.findall(r"executor_\w+", (ROOT / path).read_text()))
        for path in ("examples/alerts.yml", "docs/monitoring.md")
    )
    assert alerts <= exported == manual
