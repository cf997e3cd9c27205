"""A model that copies a redacted result into a side effect would write our marker over the real value."""

import re

from executor.ascii_json import encode
from executor.calls import JsonObject
from executor.errors import InvalidArguments
from executor.redaction import REDACTED
from executor.redaction.results import CUT_MARKERS

_WORD = REDACTED.strip("[]")
# Its brackets as they are, or escaped for a URL, a page, a pattern or a shell.
_REDACTED = re.compile(rf"(?:\[|%5[Bb]|&#91;|&#x5[Bb];|&lbrack;){_WORD}(?:\\*\]|%5[Dd]|&#93;|&#x5[Dd];|&rbrack;)")


def refuse_markers(arguments: JsonObject) -> None:
    text = encode(arguments)
    if _WORD in text and _REDACTED.search(text):
        marker, meaning = REDACTED, "a secret that was hidden from you"
    elif marker := next((one for one in CUT_MARKERS if one in text), ""):
        meaning = "a part of a result that was cut"
    else:
        return
    raise InvalidArguments(
        f"The arguments hold {marker}, which only stands in for {meaning}, and would be sent or saved in its place. "
        "Change only the parts that you can see, with a tool that leaves the rest as it is, or ask the user to do it. "
        "Do not guess the value, and do not drop it from anything that you write back.",
        code="redacted_argument",
    )
