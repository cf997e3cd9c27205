"""A tool may quote a secret that it was given, under a name and in a shape that say nothing. But we know its value."""

import re
from collections.abc import Iterator
from typing import Any

from executor.ascii_json import encode
from executor.redaction import REDACTED

_SHORTEST = 6  # a shorter text is too likely to turn up by chance
_DISTINCTIVE = 12  # a shorter one may be a plain word, so it counts only on its own, and never as a key
_MOST = 64


class QuotedSecrets:
    """The values that redaction hid whole from `given`, in the spellings in which a tool might repeat them."""

    def __init__(self, given: Any, redacted: Any) -> None:
        hidden = list(dict.fromkeys(text for text in _hidden(given, redacted) if len(text) >= _SHORTEST))[:_MOST]
        spellings = {spelling for text in hidden for spelling in (text, repr(text)[1:-1], encode(text)[1:-1])}
        self._secrets = sorted(spellings, key=len, reverse=True)

    def may_be_in(self, json_text: str) -> bool:
        return any(encode(secret)[1:-1] in json_text for secret in self._secrets)

    def hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key, whole_words=False): self.hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if type(value) is int and str(value) in self._secrets:
            return REDACTED
        return self._text(value, whole_words=True) if isinstance(value, str) else value

    def _text(self, text: str, whole_words: bool) -> str:
        for secret in self._secrets:
            if len(secret) >= _DISTINCTIVE:
                text = text.replace(secret, REDACTED)
            elif whole_words and secret in text:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTED, text)
        return text


def _hidden(given: Any, redacted: Any) -> Iterator[str]:
    whole = redacted == REDACTED
    if whole and type(given) in (str, int):
        yield str(given)
    elif isinstance(given, dict) and (whole or isinstance(redacted, dict)):
        for key, item in given.items():
            yield from _hidden(item, REDACTED if whole else redacted.get(key))
    elif isinstance(given, list) and (whole or isinstance(redacted, list)):
        for item, shown in zip(given, [REDACTED] * len(given) if whole else redacted, strict=False):
            yield from _hidden(item, shown)
