"""Checked views of untrusted values, the same for an SDK's objects and for decoded JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from executor.calls import JsonObject
from executor.formats import refusals
from executor.formats.decoding import RepeatedKey

# The SDKs' stream helpers attach all that came before to each event; dumping it would take quadratic time.
_HELPER_FIELDS = {"snapshot", "parsed", "parsed_arguments", "sdk_http_response", "automatic_function_calling_history"}


def is_object(value: Any) -> bool:
    return hasattr(value, "model_dump") or isinstance(value, Mapping)


def as_object(value: Any, where: str) -> JsonObject:
    """`value` as a dict, which may be the caller's own and must not be changed. Null reads as empty."""
    if type(value) is dict:
        return value
    if value is None:
        return {}
    if isinstance(value, RepeatedKey):
        raise refusals.ambiguous(f"{where} gives the key {refusals.label(value.key)} twice")
    if hasattr(value, "model_dump"):
        # Not JSON mode, which would turn NaN into null and so hide it.
        try:
            return dict(value.model_dump(by_alias=True, exclude_unset=True, exclude=_HELPER_FIELDS, warnings=False))
        except (TypeError, ValueError) as error:
            raise refusals.malformed(f"{where} is an SDK object that cannot be dumped") from error
    if isinstance(value, Mapping):
        return dict(value)
    raise refusals.malformed(f"{where} is not an object")


def as_list(value: Any, where: str) -> Sequence[Any]:
    if type(value) is list or isinstance(value, list | tuple):
        return value
    if value is None:
        return ()
    raise refusals.malformed(f"{where} is not a list")


def as_text(value: Any, where: str) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise refusals.malformed(f"{where} is not text")


def as_id(value: Any) -> str:
    return str(value) if type(value) is int and value.bit_length() < 64 else as_text(value, "an ID")


def as_index(value: Any) -> int | None:
    if value is None or type(value) is int:
        return value
    if type(value) is float and value.is_integer():  # some stores keep every number as a float
        return int(value)
    raise refusals.malformed("an index is not an integer")


def without(value: JsonObject, key: str) -> JsonObject:
    return {name: item for name, item in value.items() if name != key} if key in value else value


def join(fragments: list[str]) -> str:
    """Fragments as one text. A provider that counts in UTF-16 may split a character between two of them."""
    text = "".join(fragments)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
