import json
from copy import deepcopy
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from executor.errors import InvalidResponse
from executor.formats import convert, parse
from tests.formats.wire import (
    FALLBACK,
    FORMATS,
    LOOK,
    PAY,
    SHELL,
    chunk,
    entry,
    envelope,
    framed,
    jsonl,
    ours,
    read,
    refusal,
    sse,
    stream,
    theirs,
    whole,
)

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
texts = st.text(st.sampled_from('{}"\\ a\n\0é😀\u2028'), max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner), max_leaves=5)
arguments = st.dictionaries(texts, values, max_size=3).map(lambda value: json.dumps(value, ensure_ascii=False))
ids = st.sampled_from(["", "a", "b", "call_0"])
calls = st.lists(st.tuples(ids, st.sampled_from(["pay", "look"]), arguments), min_size=1, max_size=4)
formats = st.sampled_from(FORMATS)
forms = st.sampled_from([list, jsonl, sse])
randoms = st.randoms(use_true_random=True)


def splitter(random):
    def split(text):
        cuts = sorted(random.choices(range(len(text) + 1), k=random.randrange(len(text) + 1)))
        return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    return split


@seeded
@given(formats, calls, texts, forms, randoms)
def test_any_split_into_fragments_reads_as_the_whole(format, calls, text, form, random):
    proposal = parse(form(stream(format, *calls, text=text, split=splitter(random))))
    assert proposal == parse(whole(format, *calls, text=text))
    assert read(proposal) == [(name, json.loads(given)) for _, name, given in calls]


@seeded
@given(calls, st.sampled_from([0, None]), st.booleans(), randoms)
def test_any_split_with_no_useful_index_reads_as_the_whole(calls, index, repeat, random):
    entries = []
    for number, (_, name, text) in enumerate(calls):
        head = (f"id{number}", name)
        entries.append(entry(index, *head))
        entries += [entry(index, *(head if repeat else (None, None)), piece) for piece in splitter(random)(text)]
    assert read(framed("chat", map(chunk, entries))) == [(name, json.loads(text)) for _, name, text in calls]


@seeded
@given(formats, calls, texts, forms, randoms)
def test_any_stream_cut_between_events_runs_nothing(format, calls, text, form, random):
    events = stream(format, *calls, text=text, split=lambda text: [text[:3], text[3:]])
    for end in {0, 1, len(events) - 1, random.randrange(len(events))}:
        assert refusal(form(events[:end])).code == "incomplete_response"


@seeded
@given(formats, calls, st.sampled_from([jsonl, sse, json.dumps]), randoms)
def test_any_stream_cut_at_any_byte_runs_nothing(format, calls, form, random):
    body = form(stream(format, *calls, split=splitter(random))).rstrip().encode()
    for end in (len(body) - 1, *random.sample(range(len(body)), 3)):
        assert refusal(body[:end]).code in ("incomplete_response", "not_json")


@seeded
@given(calls, texts)
def test_responses_to_chat_and_back_keeps_every_call(calls, text):
    output = parse(whole("responses", *calls, text=text)).output
    as_chat = convert.transcript(output, to="chat")
    back = convert.transcript(as_chat, to="responses")
    assert parse(as_chat).calls == parse(output).calls
    assert back[-len(calls) :] == output[-len(calls) :]
    assert parse(back).text == text


@seeded
@given(st.floats(-1e12, 1e12), st.sampled_from(["{!r}", "{:.17g}", "{:.16e}"]))
def test_a_float_printed_in_full_is_read_as_that_float(value, spelling):
    assert read(whole("chat", ("a", "pay", f'{{"n":{spelling.format(value)}}}'))) == [("pay", {"n": value})]


@seeded
@given(st.integers(0, 10**20), st.integers(0, 99))
def test_an_amount_in_cents_is_read_exactly_or_refused(units, cents):
    amount = f"{units}.{cents:02}"
    ((_, read_as),) = read(whole("chat", ("a", "pay", f'{{"n":{amount}}}')))
    assert (read_as == "invalid_arguments" and units >= 10**13) or Decimal(str(read_as["n"])) == Decimal(amount)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_any_one_field_of_the_wrong_type_raises_only_our_errors():
    outcomes = set()
    for format in FORMATS:
        others = {"responses": [SHELL | {"environment": {}, "caller": {}}], "anthropic": [FALLBACK]}.get(format, [])
        mixed = deepcopy(envelope(format, [ours(format, PAY), *others, theirs(format, LOOK)]))
        streamed = stream(format, PAY, text="Hi", split=lambda t: [t])
        for response in (whole(format, PAY, LOOK, text="Hi"), streamed, mixed):
            for holder, key in list(places(response)):
                original = holder[key]
                for holder[key] in (None, True, -1, 1.5, "", "x", [], [[]], [None], {}, {"x": {}}):
                    try:
                        outcomes.add(parse(response).format)
                    except InvalidResponse as error:
                        outcomes.add(error.code)
                holder[key] = original
    assert outcomes >= {*FORMATS, "malformed_response"}
