"""Tells a message about a secret from the secret itself, where words follow `name:`. One odd word makes it a secret."""

from executor.redaction.names import any_of
from executor.redaction.syntax import end_of
from executor.regexes import compiled

_COMPLAINTS = (
    "is was has must should cannot not too please expired invalid missing required incorrect expected unexpected field "
    "value input string extra failed unable could error connection permission context timeout signature unauthorized "
    "forbidden malformed unknown"
)
_FILLERS = "a an the it no this that you your we use see always never at in to of for"
_MESSAGES = (
    "again already and are argument attempts authentication bad be been blank by canceled cancelled character check "
    "closed common connect contain credential deadline denied digit directory does empty enter exceeded exist file "
    "follow format found from grant have header host include input int integer key later least length letter link log "
    "long longer lowercase many match may more most new null number one only or out parse password peer permitted "
    "property provided read refused request reset response retry revoked scope secret server set short special such "
    "supplied symbol than timed token try type uppercase user username valid verification verify weak with wrong"
)
_CHANGES = "add fix remove drop update bump support allow handle refactor improve rename move revert simplify document"
_END = r"""[.,!?]?(?:[ \t]*+(?:[\r\n]|\Z)|\\*+["'](?![\w ])|`(?!\w)|[;,] [\w.-]{1,40}+: | \[type=| [\w.-]{1,40}+=)"""
_WORD = r"(?:[A-Za-z][a-z]{0,13}+(?:['-][a-z]{1,12}+)?|[A-Z]{2,5}+s?|OAuth2?|2FA|\(?#[0-9]{1,6}+\)?|[0-9]{1,3}+)"
_SENTENCE = compiled(rf"{_WORD}(?:[.,;]? {_WORD}){{1,40}}?{_END}")
_CLAUSE = compiled(rf"([A-Za-z]++(?:[.,:]? (?:[A-Za-z]++|[0-9]{{1,3}}+(?= [a-z]))){{0,24}}?){_END}")
_FIRST_WORD = compiled(r"""[A-Za-z]{1,12}+(?![^\s.,\\"'`])|""")
_LETTERS = compiled("[a-z]+")
_OPENERS = dict.fromkeys(_COMPLAINTS.split(), True) | dict.fromkeys(_FILLERS.split(), False)  # is it a complaint?
_KNOWN = frozenset(word + plural for word in (*_OPENERS, *_MESSAGES.split()) for plural in ("", "s"))
_SUBJECT = compiled(rf"(?i:{any_of(_CHANGES)} |(?!bearer|basic|digest|token)[a-z]++ \S++ \w)")
# These hold no phrase, unlike a password or a secret, so a sentence after them is about them.
_TOPIC = compiled(r"(?i:auth|authori[sz]ation|cookies?|tokens?|jwt|csrf|bearer)")
_TOLD = compiled(r"(?<=[Tt]he secret: )|(?<= a secret: )")


def is_message(view: str, at: int, name: str, starts_line: bool) -> bool:
    """Say whether all that follows `name:` is a complaint about the field, or a sentence."""
    complaint = _OPENERS.get(_first_word(view, at))
    if complaint:
        clause = _CLAUSE.match(view, at)
        return bool(clause and _KNOWN.issuperset(_LETTERS.findall(clause[1].lower())))
    topic = _TOPIC.fullmatch(name) and _SUBJECT.match(view, at)
    in_passing = not starts_line and (complaint is not None or _TOLD.match(view, at))
    return bool((topic or in_passing) and _SENTENCE.match(view, at))


def starts_like_one(view: str, at: int) -> bool:
    """Say whether a value starts as a message would, so that its secret may lie in any later word."""
    return _first_word(view, at) in _OPENERS


def _first_word(view: str, at: int) -> str:
    return view[at : end_of(_FIRST_WORD, view, at)].lower()
