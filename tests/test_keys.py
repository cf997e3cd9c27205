"""Keys are stored data: if one of these answers changes, a stored call could run again."""

import json
from decimal import Decimal
from hashlib import sha256

from hypothesis import example, given
from hypothesis import strategies as st

from executor import keys
from executor.calls import ProposedCall

CALL = ProposedCall("call_1", "refund", {"order": "Ä", "cents": 5.0}, "call_1")


def hashed(text):
    return sha256(text.encode()).hexdigest()[:32]


def test_known_answers():
    prefix = "op_" + hashed('["request","req"]')[:8]
    assert (
        keys.reference("t", "bot", "req", 2, CALL, 7)
        == prefix + hashed('["call","t","bot","req",2,"call_1",null]')[:24]
    )
    nameless = ProposedCall("made_up", "refund", {}, None, positional=True)
    reference = keys.reference(None, "bot", "req", None, nameless, 7)
    assert reference == prefix + hashed('["call",null,"bot","req",null,null,7]')[:24]
    assert keys.unnamed_reference(reference, "m") == prefix + hashed(f'["unnamed","{reference}","m"]')[:24]
    assert keys.response_mark([CALL], "r") == hashed(f'["response","r",["{keys.fingerprint(CALL, "")}"]]')
    assert keys.idempotency_key(reference) == reference[3:]
    assert keys.conflict_reference(reference, "f") == prefix + hashed(f'["conflict","{reference}","f"]')[:24]
    assert keys.fingerprint(CALL, "c") == hashed('["fingerprint","refund",{"cents":5,"order":"\\u00c4"},"c"]')
    numbers = [Decimal("5.00"), Decimal("0.10"), Decimal("0.10000000000000000001"), True, 2**70]
    assert keys.digest(numbers) == hashed(f'["value",[5,0.1,"0.10000000000000000001e0",true,{2**70}]]')
    assert keys.intent(None, "bot", "req", "refund", "d") == hashed('["intent",null,"bot","req","refund","d"]')
    assert keys.once_per("t", "refund", {"order": "A"}) == hashed('["once_per","t","refund",{"order":"A"}]')
    assert keys.serial("t", {"account": 1.0}) == hashed('["serial","t",{"account":1}]')
    assert keys.turn_id(["a", "b"]) == hashed('["turn",["a","b"]]')


_names = st.text('a",\\:', max_size=3)
_tuples = st.tuples(st.none() | _names, _names, _names, st.none() | st.integers(0, 2), _names)


@given(st.sets(_tuples, min_size=2, max_size=50))
def test_no_two_tuples_share_a_key(tuples):
    found = {keys.reference(*facts, ProposedCall(id_, "t", {}, id_), 0) for *facts, id_ in tuples}
    assert len(found) == len(tuples)


_leaves = st.none() | st.booleans() | st.integers() | st.text(st.characters(max_codepoint=0x90)) | st.text()
_leaves |= st.floats(allow_nan=False, allow_infinity=False).filter(lambda number: not number.is_integer())


@given(st.recursive(_leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner)))
@example(["\x7f", 1e-7, 2**64])
def test_a_digest_is_of_the_standard_librarys_spelling(value):
    assert keys.digest(value) == hashed(json.dumps(["value", value], sort_keys=True, separators=(",", ":")))
