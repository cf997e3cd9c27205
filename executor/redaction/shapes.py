"""Secrets that give themselves away by their shape.

Each shape has a clue in RE2 syntax, and all clues are sought in one pass. Only a shape whose clue is there runs its own
pattern. Those start with a literal and never scan a stretch twice, which keeps `re` quick and linear.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from executor.redaction.spans import REDACTED, Span
from executor.regexes import compiled


class Shape(NamedTuple):
    """`clue` matches any text in which `find` finds something."""

    clue: str
    find: Callable[[str], Iterator[Span]]


def _shape(clue: str, pattern: str) -> Shape:
    """Hide the pattern's group where it took part, or the whole match if it has no group."""

    def find(text: str) -> Iterator[Span]:
        regex = compiled(pattern, re.ASCII)  # at first use, and then from a cache
        for match in regex.finditer(text):
            start, end = match.span(regex.groups)
            if start >= 0:
                yield start, end, REDACTED

    return Shape(clue, find)


def _key(prefix: str, rest: str, tail: str = r"[\w-]*+") -> Shape:
    """A vendor's key: a fixed prefix at the start of a word, the least that must follow, and how it runs on."""
    literal = re.escape(prefix)
    # Only the first few characters: RE2 needs a state for every way in which long counts can overlap.
    clue = literal + re.sub(r"\{[0-9,]+\}.*?(?=[|)]|$)", "{5}", rest)
    return _shape(clue, rf"{literal}(?<![A-Za-z0-9]{literal}){rest}{tail}")


_B62, _URL_SAFE, _HEX = "[A-Za-z0-9]", r"[\w-]", "[a-f0-9]"
_DOTTED = r"(?:\.?[\w-]++)*+"
_VENDOR_KEYS = (
    _key("sk_", f"(?:live|test|prod)_{_B62}{{8}}"),  # Stripe, Clerk
    _key("rk_", f"(?:live|test|prod)_{_B62}{{8}}"),
    _key("whsec_", "[A-Za-z0-9+/]{16}", "[A-Za-z0-9+/=]*+"),
    _key("sk-", f"(?:(?:proj|ant|svcacct|admin|or|lf|live|test)-{_URL_SAFE}{{12}}|{_B62}{{20}})"),  # OpenAI, Anthropic
    _key("gh", f"[pousr]_{_B62}{{20}}"),  # GitHub
    _key("github_pat_", r"\w{20}"),
    _key("gl", f"(?:pat|dt|rt|ptt|cbt|oas)-{_URL_SAFE}{{16}}", _DOTTED),  # GitLab
    _key("xox", f"[abeoprs]-{_URL_SAFE}{{10}}"),  # Slack
    _key("xapp-", f"[0-9]-{_URL_SAFE}{{10}}"),
    _key("AKIA", "[A-Z0-9]{16}"),  # AWS
    _key("ASIA", r"[A-Z0-9]{16}\b"),
    _key("AIza", f"{_URL_SAFE}{{30}}"),  # Google
    _key("ya29.", f"{_URL_SAFE}{{20}}", _DOTTED),
    _key("GOCSPX-", f"{_URL_SAFE}{{20}}"),
    _key("SG.", rf"{_URL_SAFE}{{16,32}}\.{_URL_SAFE}{{16}}"),  # SendGrid
    _key("npm_", f"{_B62}{{30}}"),
    _key("pypi-", f"AgE{_URL_SAFE}{{20}}"),
    _key("hf_", f"{_B62}{{30}}"),  # Hugging Face
    _key("gsk_", f"{_B62}{{30}}"),  # Groq
    _key("xai-", f"{_B62}{{30}}"),
    _key("pplx-", f"{_B62}{{30}}"),
    _key("r8_", f"{_B62}{{30}}"),  # Replicate
    _key("shp", f"(?:at|ca|pa|ss)_{_HEX}{{32}}"),  # Shopify
    _key("sq0", f"(?:atp|csp)-{_URL_SAFE}{{20}}"),  # Square
    _key("do", f"[opr]_v1_{_HEX}{{32}}"),  # DigitalOcean
    _key("dapi", f"{_HEX}{{32}}"),  # Databricks
    _key("dckr_pat_", f"{_URL_SAFE}{{20}}"),
    _key("hvs.", f"{_URL_SAFE}{{20}}"),  # Vault
    _key("lin_api_", f"{_B62}{{30}}"),  # Linear
    _key("ntn_", f"{_B62}{{30}}"),  # Notion
    _key("ATATT", f"{_URL_SAFE}{{30}}", r"[\w=-]*+"),  # Atlassian
    _key("sb_secret_", f"{_URL_SAFE}{{20}}"),  # Supabase
    _key("AGE-SECRET-KEY-", "1[A-Z0-9]{30}"),
)

_JWT = r"eyJ(?<![A-Za-z0-9]eyJ)[\w-]{7,}+"
JWT = compiled(rf"{_JWT}(?:\.[\w-]*+){{2,4}}", re.ASCII)
_JWT_OR_NOT = compiled(rf"{_JWT}(\.[\w-]*+\.[\w-]*+(?:\.[\w-]++){{0,2}})?", re.ASCII)


def _jwts(text: str) -> Iterator[Span]:
    # A first part alone is matched too, and passed over, so that `eyJ-eyJ-...` is read once.
    return ((*match.span(), REDACTED) for match in _JWT_OR_NOT.finditer(text) if match.lastindex)


JWTS = Shape(r"eyJ[\w-]{7,}\.[\w-]*\.", _jwts)

_DIGITS = compiled(
    r"""[2-6](?<![\w][2-6])(?<![0-9]\.[2-6])(?<![0-9a-fA-F]{4}-[2-6])[0-9]{3}
    (?: [0-9]{9,15}+ | ([ .\xa0-])(?: [0-9]{4}\1[0-9]{4}\1[0-9]{4}(?:\1[0-9]{3}(?![0-9]))? | [0-9]{6}\1[0-9]{4,5} ) )
    (?!\w|-[0-9a-fA-F]{4})""",
    re.VERBOSE | re.ASCII,
)
_ISSUED = re.compile(  # each network's first digits and lengths, which spares most other long numbers
    rb"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|(?:35|6\d)\d{14}(?:\d{3})?"
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def is_card(number: str) -> bool:
    """Say whether these digits, spaced or not, have a card network's prefix and length and pass the Luhn check."""
    digits = number.encode("ascii", "ignore").translate(None, b" .-")
    total = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)
    return total % 10 == 0 and _ISSUED.fullmatch(digits) is not None


_AFTER_ID = compiled(r"""(?:(?<!card)[_-]id|[a-z](?<![cC]ard)I[dD]|\bid)s?\\*["']?[:=] ?\[?\\*["']?$""")
_AFTER_JSON_KEY = compiled(r'(\\*"): ?$')


def _cards(text: str) -> Iterator[Span]:
    for match in _DIGITS.finditer(text):
        start, end = match.span()
        if not is_card(match[0]):
            if not match[1] or text[start - 2 : start - 1].isdigit():
                continue
            # In groups, a security code may follow the number, or another number go before it.
            shifted = _DIGITS.match(text, start + 5)
            if shifted and is_card(shifted[0]):
                start, end = shifted.span()
            elif not (end - start == 23 and is_card(match[0][:19])):
                continue
        before = text[max(start - 16, 0) : start]
        if not _AFTER_ID.search(before):
            key = _AFTER_JSON_KEY.search(before) if text[end : end + 1] in ",}\n" else None
            yield start, end, f"{key[1]}{REDACTED}{key[1]}" if key else REDACTED


_SLASH = r"\\{0,7}/"  # JSON may escape it, once for each level
_PEM = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_CREDENTIAL = r"[\w.~+/-]"
_DATABASES = ("postgres", "mysql", "mariadb", "mssql", "mongodb", "redis", "amqp")
_UP_TO_AT = r"""(?:[^\s"'@:]++|:(?!\\*/\\*/)|["'](?=\w))*+"""
PRIVATE_PARTS = ("d", "p", "q", "dp", "dq", "qi", "k")  # of a JSON Web Key
_PRIVATE_PART = "|".join(PRIVATE_PARTS)

SHAPES = (
    *_VENDOR_KEYS,
    JWTS,
    Shape(r"[2-6]\d{12}|[2-6]\d{3}(?:[ .-]|\xc2\xa0)\d{4}(?:\d\d)?(?:[ .-]|\xc2\xa0)\d{4}", _cards),
    # A key that was cut short has no last line, and is hidden up to the end of its string.
    _shape(_PEM, rf"""{_PEM}(?:[^"'\\-]++|\\++(?!["'])|-(?!----END ))*+(?:-----END [A-Z0-9 ]{{0,50}}-----)?"""),
    _shape("Private-Lines: ", r"Private-Lines: [0-9]++\s++([A-Za-z0-9+/=]++(?:\s++[A-Za-z0-9+/=]++(?!-))*+)"),  # PuTTY
    _shape(r"""kty\\*["']:""", rf"""["'](?:{_PRIVATE_PART})\\*+["']: ?\\*+["']([\w-]{{22,}}+)"""),
    # A password may hold an unescaped `@` or `/`, but digits before a `/` are a port.
    _shape(
        rf":{_SLASH}{_SLASH}[^\s/:]*:\S*@",
        rf""":{_SLASH}{_SLASH}[^\s/:"\[?#]*+:(?![0-9]*+[/?#\\,])"""
        r"""((?:[^\s"@:]++|:(?!\\*/\\*/))*+"""
        r"""(?:@(?:[^\s"'@/?#,]*+|[^\s"'@/?#,.:]*+[/#][^\s"'@?=,/]*+)(?=@))*+)@""",
    ),
    # A database's URL has no `@` in its path, so there the password runs to the last one, whatever it holds.
    *(
        _shape(
            rf"{scheme}[\w+]*:{_SLASH}{_SLASH}[^\s/:]*:\S*@",
            rf"""{scheme}[\w+]{{0,20}}+:{_SLASH}{_SLASH}[^\s/:"\[?#@]*+:(?![0-9]{{2,5}}+(?:{_SLASH}\w*+)?[?;,]\w++[=:.])"""
            rf"({_UP_TO_AT}(?:@(?![\w.:-]*+{_SLASH}\w*+\?\w++=){_UP_TO_AT}(?=@))*+)@",
        )
        for scheme in _DATABASES
    ),
    _shape(r"@(?:tcp|unix)\(", r""":([^\s"':@]++)@(?:tcp|unix)\("""),  # Go's MySQL driver
    _shape("jdbc:oracle:", r"""jdbc:oracle:\w++:\w++/([^\s"@]{1,128}+)@"""),
    # Elsewhere a `code` or a `signature` is rarely a secret.
    *(
        _shape(rf"[?&;]{name}=[\w%./~+-]{{{least}}}", rf"{name}=(?<=[?&;]{name}=)([\w%./~+=-]{{{least},}}+)")
        for name, least in (("code", 20), ("Signature", 12), ("signature", 12))
    ),
    _shape(rf":{_SLASH}{_SLASH}[\w-]{{20,}}@", rf":{_SLASH}{_SLASH}([\w-]{{20,}}+)@"),
    *(
        # A word of prose may follow the scheme's name; a credential has a digit, a capital inside it, or great length.
        _shape(
            rf"{scheme} +{_CREDENTIAL}{{6}}",
            rf"{scheme} ++(?![A-Z]?[a-z-]{{1,19}}+\.?(?!{_CREDENTIAL}))({_CREDENTIAL}{{6,}}+=*+)",
        )
        for scheme in ("Bearer", "bearer", "BEARER")
    ),
    _shape(
        "Basic [A-Za-z0-9+/]{8}",
        r"Basic (?=[A-Za-z0-9+/]{0,40}?[a-z0-9][A-Z][A-Za-z0-9+/]{0,40}?[a-z0-9][A-Z])"
        r"((?:[A-Za-z0-9+/]{4}){2,}+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)(?![\w+/])",
    ),
    _shape(r"hooks\.slack\.com", rf"hooks\.slack\.com{_SLASH}[a-z]{{1,12}}{_SLASH}((?:\w++|{_SLASH}){{2,}}+)"),
    _shape("/webhooks", rf"/webhooks{_SLASH}[0-9]{{17,20}}{_SLASH}([\w-]{{40,}}+)"),  # Discord
    _shape(r"[0-9]:AA[\w-]{30}", r":(?<=[0-9]{6}:)(AA[\w-]{30,}+)"),  # Telegram
    _shape("_secret_[A-Za-z0-9]{20}", "_secret_([A-Za-z0-9]{20,}+)"),  # Stripe's client secrets follow an object's ID
    _shape(r" (?:-u|--user) \S+:", r""" -(?:u|-user) \\*+["']?\w[^\s:"']*+:(?![0-9]++\s)([^\s"'\\]++)"""),  # curl
    _shape(r""" -b \\*["']\w+=""", r""" -b \\*+["'](\w++=[^"'\\\n]++)"""),  # curl's cookies
    _shape(r"mysql.* -p\S", r"""mysql\w{0,8}+(?: (?!-p)[^\s"']{1,80}+){0,8}+ -p\\*+["']?([^\s"'\\]++)"""),
    _shape(r"redis-cli.* -a ", r"""redis-cli(?: (?!-a )[^\s"']{1,80}+){0,8}+ -a \\*+["']?([^\s"'\\]++)"""),
    _shape(r"machine \S+\s+login ", r"""machine \S{1,255}+\s++login \S{1,255}+\s++password ([^\s"'\\]++)"""),  # .netrc
    *(
        _shape(f"{words} '", rf"{words} '((?:[^']++|'')++)'")  # SQL
        for words in ("PASSWORD", "with password", "IDENTIFIED BY", "identified by")
    ),
)
