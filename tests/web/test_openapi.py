import os
import subprocess
import sys

import pytest
from jsonschema_rs import Draft202012Validator

from executor.engine.requests import RequestOptions
from tests.web.service import submit

EXAMPLES = os.environ.get("EXECUTOR_TEST_HTTP_EXAMPLES", "10")


def test_the_document_is_whole_and_names_no_other_host(service):
    anyone = service.client(None)
    reply = anyone.get("/openapi.json")
    assert "://" not in reply.text
    assert anyone.get("/docs").status_code == anyone.get("/redoc").status_code == 404
    document = reply.json()
    assert set(document["components"]["schemas"]["Submission"]["properties"]) == {
        *RequestOptions.__annotations__,
        "response",
        "wait",
    }
    for path, methods in document["paths"].items():
        for operation in methods.values():
            assert operation["description"]
            assert ("security" in operation) == path.startswith("/v1/")
            assert all(parameter["description"] for parameter in operation.get("parameters", ()))
            for status, response in operation["responses"].items():
                assert (list(response["content"]) == ["application/problem+json"]) == (status >= "400")


def test_replies_of_every_status_fit_their_schemas(service, shop):
    caller = service.client()
    calls = [("refund", {"order": "A"})] * 2 + [
        ("refuse", {}),
        ("vanish", {}),
        ("nothing", "{"),
        ("wire", {"amount": 1}),
    ]
    turn = submit(caller, *calls, on_failure="continue").json()
    assert len({one["status"] for one in turn["outcomes"]}) == 6
    components = caller.get("/openapi.json").json()["components"]
    for name, value in (("Turn", turn), ("EventPage", service.client("viewer").get("/v1/events").json())):
        Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components}).validate(value)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("role", "paths"), [("caller", "^/v1/turns"), ("operator", "^/(?!v1/turns)")], ids=["caller", "operator"]
)
def test_schemathesis_finds_no_error_or_mismatch(service, shop, tmp_path, role, paths):
    turn = submit(service.client(), ("vanish", {}), ("wire", {"amount": 1}), ordered=False).json()
    unknown, awaiting = (outcome["reference"] for outcome in turn["outcomes"])
    # Random references would reach nothing but 404.
    (tmp_path / "schemathesis.toml").write_text(
        f"""parameters.reference = "{awaiting}"
        [[operations]]
        include-operation-id = "resolve"
        parameters.reference = "{unknown}"
        """
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {service.secret(role)}", "--include-path-regex", paths]
    command += ["--seed", "1", "--max-examples", EXAMPLES, "--generation-database", "none", "--checks", "all"]
    # No schema can say which responses a model could have written, or which cursors a search gave.
    command += ["--exclude-checks", "positive_data_acceptance"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout[-6000:], run.stderr)
    assert run.returncode == 0
