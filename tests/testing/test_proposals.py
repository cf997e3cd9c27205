import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from executor import formats
from executor.calls import Limits
from executor.errors import InvalidRequest
from executor.testing import propose

SDK_TYPES = {"responses": Response, "chat": ChatCompletion, "anthropic": Message, "gemini": GenerateContentResponse}
every_format = pytest.mark.parametrize("format", SDK_TYPES)


@every_format
def test_a_response_is_whole_by_its_providers_own_sdk(format):
    response = propose(("a", {"x": 1}), ("b", {}, "mine"), format=format, text="On it.")
    for form in (response, SDK_TYPES[format].model_validate(response)):
        proposal = formats.parse(form, Limits())
        assert (proposal.format, proposal.text) == (format, "On it.")
        calls = [(call.call_id, call.name, call.arguments) for call in proposal.calls]
        assert calls == [("call_0", "a", {"x": 1}), ("mine", "b", {})]


@every_format
def test_a_response_may_have_no_call_or_a_malformed_one(format):
    assert formats.parse(propose(format=format), Limits()).calls == []
    [call] = formats.parse(propose(("a", '{"x": '), format=format), Limits()).calls
    assert call.error.code == "invalid_arguments"


def test_slips_are_named():
    with pytest.raises(InvalidRequest, match="Write each call as a tuple"):
        propose("refund", {"x": 1})
    with pytest.raises(InvalidRequest, match="Use one of: responses"):
        propose(format="openai")


@every_format
def test_each_response_has_an_id_of_its_own(format):
    responses = [propose(("a", {}), format=format) for _ in range(2)]
    ids = [formats.parse(response).id for response in responses]
    assert len(set(ids) - {None}) == 2
    typed = [SDK_TYPES[format].model_validate(response) for response in responses]
    assert [formats.parse(one).id for one in typed] == [formats.parse(one.model_dump()).id for one in typed] == ids
