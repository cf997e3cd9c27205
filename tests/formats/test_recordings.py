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
