"""Responses captured from real providers. They live outside the repository, so these tests skip without them."""

import json
from pathlib import Path

import pytest

from executor.errors import InvalidResponse
from executor.formats import describe, parse

RECORDED = Path(__file__).parents[3] / "shared" / "wire" / "recorded"
if not RECORDED.is_dir():
    pytest.skip("the recordings are not here", allow_module_level=True)
EXPECTED = json.loads((RECORDED / "expected.json").read_text())
MORE = RECORDED.with_name("more")
MORE_EXPECTED = json.loads((MORE / "expected.json").read_text())
NOT_READ = {"bedrock": "Converse", "interactions": "Interactions"}
BUILT_IN = ("shell", "local_shell", "apply_patch")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recording_gives_its_calls(name):
    proposal = parse((RECORDED / name).read_bytes())
    assert describe(proposal) == EXPECTED[name]
    assert proposal.format == name.split("/")[0]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_output_is_plain_json_that_holds_the_same_calls(name):
    proposal = parse((RECORDED / name).read_bytes())
    again = parse(json.dumps(proposal.output, allow_nan=False))
    assert [(call.name, call.arguments) for call in again.calls] == [(c.name, c.arguments) for c in proposal.calls]
    assert again.text == proposal.text


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]])
def test_a_recording_cut_anywhere_never_gives_other_calls(name):
    body = (RECORDED / name).read_bytes()
    refused = 0
    for end in range(0, len(body), len(body) // 25):
        try:
            assert describe(parse(body[:end])) == EXPECTED[name]
        except InvalidResponse:
            refused += 1
    assert refused


@pytest.mark.parametrize("name", MORE_EXPECTED)
def test_a_further_recording_is_read_left_to_the_application_or_refused_by_name(name):
    body, expected = (MORE / name).read_bytes(), MORE_EXPECTED[name]
    if format := NOT_READ.get(name.split("/")[0]):
        with pytest.raises(InvalidResponse, match=format):
            parse(body)
    elif expected and expected[0]["name"] in BUILT_IN:
        proposal = parse(body)
        assert not proposal.calls
        assert [item["call_id"] for item in proposal.unanswered] == [call["call_id"] for call in expected]
    else:
        assert describe(parse(body)) == expected
