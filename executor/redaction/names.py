"""Which field names mark a secret, in any letter case and spelling. The same answer serves keys and text."""

import unicodedata
from collections.abc import Iterable
from enum import Enum, auto

from executor.errors import ConfigurationError
from executor.regexes import compiled


class Kind(Enum):
    """What a name says about its value."""

    PLAIN = auto()  # nothing: the value's shape decides
    SECRET = auto()
    HEADER = auto()  # a secret that runs to the end of its line
    UNLESS_COUNT = auto()  # `tokens` is a secret, or else a number of tokens
    KEPT = auto()  # the user asked for it
    CURSOR = auto()  # a page token, though it may look like a JWT
    ID = auto()  # an object's ID, though it may look like a card number
    LABEL = auto()  # the `name` of {"name": ..., "value": ...}
    NAMES = auto()  # a list of field names, so not a name and its value
    KEY_TYPE = auto()  # the `kty` of a JSON Web Key, whose private parts have names such as `d`


HIDDEN = (Kind.SECRET, Kind.HEADER, Kind.UNLESS_COUNT)

# Every built-in secret name holds one of these, so text is searched for them alone.
STEMS = (
    *("pass", "pw", "secret", "token", "key", "auth", "cred", "cookie", "sess", "sid", "bearer", "jwt", "sig"),
    *("card", "cc", "cv", "pan", "pin", "otp", "code", "ssn", "social", "csrf", "xsrf", "mnemonic", "phrase"),
    *("assertion", "saml", "pat"),
)
_STEM = compiled("|".join(STEMS))


def any_of(words: str) -> str:
    """Return a pattern for any one of these words."""
    return f"(?:{'|'.join(words.split())})"


# These patterns read a name as lower-case words, each with a space before and after it.
_KEY_OF = any_of(
    "api access secret private priv signing encryption decryption master license licence auth app application client "
    "account subscription session ssh hmac shared consumer service admin root webhook aes deploy recovery functions "
    "role stripe openai anthropic tls ssl jwt crypto security write storage mailgun sendgrid gemini"
)
_ANYWHERE = compiled(
    r"pass ?(?:word|wd|phrase|code)s? |secrets? |credentials? |(?:api|secret|private|access) ?keys? "
    rf"| (?:{_KEY_OF} ?keys?|pwd|creds|jwt|mnemonic|ssn|cv[vc]|(?:seed|recovery) ?phrase|social ?security) "
)
_AT_END = compiled(
    r"^ pass $| [a-z]+ (?:pass|pat) $"
    r"| (?:pw|pin|t?otp|auth|bearer|csrf|xsrf|pan|cvn|sig|(?:db|user|admin|root|smtp|mail|ftp|redis|mysql|pg) ?pass|"
    r"(?:php|j)sess(?:ion)?id|sessionid|connect sid|(?:card|cc) ?(?:number|num|no)s?|credit ?card|client assertion|"
    r"(?:amz|goog|hub|stripe|webhook|slack) signature|saml ?response|code verifier|key (?:material|data)|"
    r"(?:security|verification|auth|authorization|recovery|backup|otp|mfa|pin|access) ?codes?) $"
)
_NOT_A_SECRET = compiled(
    r" (?:boarding|day|first|second|season|bus|tests?|checks?|guest|ski|map|location|gpio|overall|requires?) "
    r"(?:pass|pin|auth) $|^ (?:has|is|use|needs?|requires?) | rate ?limit .*tokens $| client request token $"
)
# In the environment, any vendor's name may stand before `_KEY`, so there we list the keys that open nothing.
_VARIABLE_KEY = compiled(r"[A-Z][A-Z0-9_]*_KEY")
_HARMLESS_KEY = compiled(
    "(?:^|_)"
    + any_of(
        "cache primary foreign sort partition range hash row unique lookup group routing idempotency dedup public pub "
        "publishable site gpg project issue object s3 file"
    ).upper()
    + "_KEY$"
)
_HEADER = compiled(r"(?:authori[sz]ation|cookies?|cookie ?jar) (?:headers? |value )?$")
_ABOUT = compiled(  # a last word that makes the field a fact about a secret
    " "
    + any_of(
        "ids? arn names? types? kind counts? length len size limits? usage used budget cost price at date time ttl in "
        "expiry expires expiration expired lifetime age timeout seconds days url uri endpoint path file dir policy "
        "required enabled status state version scopes? prefix last fingerprint provider method format error message "
        "strength changed updated created valid details symbol address balance amount decimals index remaining "
        "rate source field label description check issued change on scanning consent stdin"
    )
    + " $"
)
_FILES = tuple(f".{kind}" for kind in ("py", "js", "ts", "go", "rs", "rb", "java", "json", "yaml", "yml", "toml", "md"))
_TOKEN = compiled(r"token(s?) ")
_CURSOR = compiled(
    any_of(
        "page paging pagination next prev previous continuation continue cursor sync delta resume scroll forward "
        "backward skip offset"
    )
    + r" ?tokens? $| cursor $"
)
_HARMLESS_TOKEN = compiled(
    " "
    + any_of(
        "idempotency idempotence max min num total input output prompt completion cached reasoning thinking thoughts "
        "audio text image budget context creation read write prediction remaining limit per first stop eos bos pad"
    )
    + " ?tokens? "
)
_COUNTED = compiled(r" (?:read|write|creation|context|first|audio|text|image|input) ?token ")
_LABELS = {
    "name",
    "key",
    "header",
    "headername",
    "field",
    "param",
    "parameterkey",
    "parametername",
    "variable",
    "label",
}
_NAME_LISTS = {"required", "enum", "keys", "tags", "loc", "missing", "keywords"}
_WORD = compiled(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+")
_NOT_ALPHANUMERIC = compiled(r"[\W_]+")
_ANY_CASE = compiled(r"(?:pass(?:word|wd|phrase)|secret|token|apikey|privatekey|authorization|cookie)$")
_LONGEST = 128


class Names:
    """The built-in names, with a user's own on top. A user's name matches whole, whatever its case and separators."""

    def __init__(self, own: dict[str, Kind]) -> None:
        self._own = own
        self.secrets = tuple(name for name, kind in own.items() if kind is Kind.SECRET)

    def extend(self, fields: Iterable[str], keep: Iterable[str]) -> "Names":
        """Return these names and more. Later names overrule earlier ones, and `fields` overrules `keep`."""
        own = dict(self._own)
        for names, kind in ((keep, Kind.KEPT), (fields, Kind.SECRET)):
            for name in (names,) if isinstance(names, str) else names:
                if not isinstance(name, str) or not squash(name):
                    raise ConfigurationError(
                        f"{name!r} cannot name a field to redact or keep; it needs a letter or digit"
                    )
                own[squash(name)] = kind
        return Names(own)

    def kind(self, name: str) -> Kind:
        """Say what a name means. Of a dotted name such as `user.tax_id`, a user's own may be the last part."""
        name = name[-_LONGEST:]
        squashed = squash(name)
        if self._own and (own := self._own.get(squashed) or self._own.get(squash(name.rpartition(".")[2]))):
            return own
        if squashed in _LABELS:
            return Kind.LABEL
        if name == "kty":
            return Kind.KEY_TYPE
        if squashed in _NAME_LISTS or squashed.endswith(("fields", "columns", "scopes")):
            return Kind.NAMES
        if not _STEM.search(squashed) and not squashed.endswith(("id", "ids", "cursor")):
            return Kind.PLAIN
        return _built_in(name, squashed)


def squash(name: str) -> str:
    """Reduce a name to its lower-case letters and digits."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name).lower())


def _built_in(name: str, squashed: str) -> Kind:
    words = f" {' '.join(_WORD.findall(unicodedata.normalize('NFKC', name))).lower()} "
    if _CURSOR.search(words):
        return Kind.CURSOR
    if name in ("secret_id", "VAULT_SECRET_ID"):  # Vault's is a password, unlike AWS's SecretId
        return Kind.SECRET
    if words.endswith((" id ", " ids ")):
        return Kind.PLAIN if "card" in words else Kind.ID
    if _ABOUT.search(words) or _NOT_A_SECRET.search(words) or name.endswith(_FILES) or name == "PWD":
        return Kind.PLAIN
    if _HEADER.search(words):
        return Kind.HEADER
    if _ANYWHERE.search(words) or _AT_END.search(words):
        return Kind.SECRET
    if _VARIABLE_KEY.fullmatch(name) and not _HARMLESS_KEY.search(name):
        return Kind.SECRET
    if token := _TOKEN.search(words):
        if _COUNTED.search(words):
            return Kind.UNLESS_COUNT
        if _HARMLESS_TOKEN.search(words):
            return Kind.PLAIN
        return Kind.UNLESS_COUNT if token[1] else Kind.SECRET
    return Kind.SECRET if _ANY_CASE.search(squashed) else Kind.PLAIN
