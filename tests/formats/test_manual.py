from tests.support.docs import blocks


def test_the_examples_in_the_manual_run(make_app, database_url, monkeypatch):
    make_app().policy.add(principal="support-bot", tool="refund", decision="allow")
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", database_url)
    page = {}
    exec("\n".join(blocks("docs/formats.md", "python")), page)
    page["app"].close()
    assert page["paid"] == ["ORDER-1001", "ORDER-1002", "ORDER-1001"]
