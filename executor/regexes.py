"""`re.compile`, for patterns that repeat a group possessively.

Before Python 3.11.5, as on Debian 12, `re` goes on from where the group's last, failed try stopped, and not from where
that try began: `(?:ab?c)*+` matches all of `aca`. So each such group is given a last alternative that never matches.
That changes no pattern's meaning, and trying it puts the position back.
"""

import re
from functools import lru_cache

# Escapes and character classes are consumed, lest a bracket in them pass for the end of a group.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<end>\)(?=(?:[*+?]|\{[0-9,]+\})\+))", re.DOTALL)


@lru_cache(maxsize=512)
def compiled(pattern: str, flags: re.RegexFlag = re.NOFLAG) -> re.Pattern[str]:
    return re.compile(_TOKEN.sub(lambda token: "|(?!))" if token["end"] else token[0], pattern), flags)
