"""Each provider's calls in and results out, whole or streamed. Pure: no database, no network."""

from executor.formats import convert
from executor.formats.proposal import Proposal, describe
from executor.formats.reading import Accumulator, aparse, parse
from executor.formats.writing import definitions, messages, rebuild, results

__all__ = [
    "Accumulator",
    "Proposal",
    "aparse",
    "convert",
    "definitions",
    "describe",
    "messages",
    "parse",
    "rebuild",
    "results",
]
