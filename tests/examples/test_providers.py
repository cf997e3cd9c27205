"""The providers' real clients, against a loopback server that checks each transcript."""

import runpy
import sys

import httpx2
import pytest

from executor.calls import Answer, ToolSpec
from executor.formats import definitions, messages, parse, results
from executor.policy import file
from tests.formats import provider as scripted
from tests.formats.wire import FORMATS
from tests.support.docs import ROOT

FOLDER = ROOT / "examples" / "providers"
PROGRAMS = {
    "openai_responses": "responses",
    "openai_chat": "chat",
    "anthropic_messages": "anthropic",
    "google_gemini": "gemini",
}
PAID = "Paid back 4200 cents for ORDER-1001"
whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def provider():
    with scripted.Provider() as server:
        yield server


@pytest.fixture
def example(provider, make_app, database_url, monkeypatch, capsys):
    """Runs one program, and returns what it printed."""
    make_app().policy.replace(file.load((FOLDER / "policy.toml").read_bytes(), source="policy.toml")[0])
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI"):
        monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
    for name in ("OPENAI", "ANTHROPIC", "GOOGLE"):
        monkeypatch.setenv(f"{name}_API_KEY", "unused")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("EXECUTOR_DATABASE_URL", database_url)
    monkeypatch.syspath_prepend(FOLDER)

    def run(program, streamed):
        monkeypatch.setattr(sys, "argv", [program, "a-model", "--request-id", "req-1", *["--stream"] * streamed])
        try:
            runpy.run_path(str(FOLDER / f"{program}.py"), run_name="__main__")
        finally:
            sys.modules.pop("command_line", None)
            if shop := sys.modules.pop("shop", None):
                shop.app.close()
        return capsys.readouterr().out

    return run


@whole_and_streamed
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_conversation_refunds_once_however_often_it_is_run(example, provider, program, streamed):
    printed = example(program, streamed)
    assert printed.count(PAID) == 1
    assert "The refund said: " in printed and "refunded" in printed
    assert provider.served == [(PROGRAMS[program], streamed)] * 3
    assert "lost" in provider.results[0] and "no such order" in provider.results[1]
    assert example(program, streamed) == printed.replace(f"{PAID}\n", "")


@whole_and_streamed
@pytest.mark.parametrize("step", [1, 2], ids=["before the refund", "after it"])
def test_a_conversation_moves_to_chat_when_responses_fails(example, provider, streamed, step):
    provider.outage = ("responses", step)
    printed = example("route_fallback", streamed)
    assert printed.count(PAID) == 1
    assert "refunded" in printed
    assert [format for format, _ in provider.served] == ["responses"] * step + ["chat"] * (3 - step)


@pytest.mark.parametrize("format", FORMATS)
def test_the_server_rejects_a_missing_result_a_repeated_one_and_lost_reasoning(provider, format):
    proposal = parse(scripted.reply(format, scripted.SCRIPT[0], "", streamed=False))
    answers = results(format, [Answer(call, "1", False) for call in proposal.calls])
    specs = [ToolSpec(name, "", {"properties": {}}) for name in ("get_delivery_status", "refund")]
    route = next(route for route, name in scripted.ROUTES.items() if name == format)

    def status(answers):
        body = {scripted.READERS[format][0]: messages(format, proposal.output, answers)}
        body["tools"] = definitions(format, specs)
        return httpx2.post(provider.url + route, json=body, trust_env=False).status_code

    assert [status(given) for given in (answers, answers[:1], answers * 2)] == [200, 400, 400]
    if format != "chat":
        first = proposal.output[0]
        reasoning = first if format == "responses" else (first.get("content") or first["parts"])[0]
        del reasoning[next(key for key in ("encrypted_content", "signature", "thoughtSignature") if key in reasoning)]
        assert status(answers) == 400
