"""`re.compile`, for patterns with possessive repeats. Before Python 3.11.5, as on Debian 12, `re` gets those wrong."""

import re
import sys
from importlib import import_module
from typing import AnyStr

_engine = re if sys.version_info >= (3, 11, 5) else import_module("regex")


def compiled(pattern: AnyStr, flags: re.RegexFlag = re.NOFLAG) -> re.Pattern[AnyStr]:
    # The two modules name their flags alike, but number them differently.
    found: re.Pattern[AnyStr] = _engine.compile(pattern, sum(getattr(_engine, str(flag.name)) for flag in flags))
    return found
