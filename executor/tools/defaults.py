"""Telling what a model sent from what defaults filled in."""

from typing import Any


class DefaultCannotBeRestored(Exception):
    """A factory's first value does not survive JSON, as random bytes don't. Running with another would be wrong."""


def as_sent(values: Any, sent: Any, explicit: Any) -> Any:
    """`explicit`, plus the fields that were spelled out although they equal their default."""
    if all(isinstance(one, dict) for one in (values, sent, explicit)):
        return {
            key: as_sent(value, sent.get(key), explicit[key]) if key in explicit else value
            for key, value in values.items()
            if key in explicit or sent.get(key) is not None
        }
    if all(isinstance(one, list) and len(one) == len(values) for one in (values, sent, explicit)):
        return list(map(as_sent, values, sent, explicit))
    return explicit


def with_first_defaults(sent: Any, first: Any, now: Any) -> Any:
    """`sent`, plus the first value of each default that has come out differently now, such as a time or a UUID."""
    if all(isinstance(one, dict) for one in (sent, first, now)):
        return sent | {
            key: value if sent.get(key) is None else with_first_defaults(sent[key], value, now[key])
            for key, value in first.items()
            if key in now and now[key] != value
        }
    if all(isinstance(one, list) and len(one) == len(sent) for one in (sent, first, now)):
        return list(map(with_first_defaults, sent, first, now))
    return sent
