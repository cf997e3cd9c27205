from examples import shop
from executor.testing import propose


def test_the_example_refunds_an_order_once(executor_ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executor_ledger.use(shop.app, allow_all=True)
    statuses = []
    for request, cents in enumerate([4201, 4200, 4200]):
        response = propose(("refund", {"order_id": "ORDER-1001", "amount_cents": cents}))
        statuses += [shop.app.execute(response, request_id=str(request), principal="bot").outcomes[0].status]
    assert statuses == ["failed", "succeeded", "duplicate"]
    assert len(shop.PROVIDER.read_text().splitlines()) == 1
