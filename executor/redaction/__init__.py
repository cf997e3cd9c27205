"""Keeps secrets out of what is stored and shown, by the name of a field and by the shape of a value."""

from executor.redaction.redactor import Redactor
from executor.redaction.results import storable
from executor.redaction.spans import REDACTED

__all__ = ["REDACTED", "Redactor", "storable"]
