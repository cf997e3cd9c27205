"""The policy as a TOML file of `[[rule]]` tables."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import tomlkit

from executor.errors import PolicyError
from executor.policy.doubts import Schemas, doubts
from executor.policy.rule import FieldError, Rule
from executor.regexes import compiled

_LARGEST = 4 * 1024 * 1024
_MOST_ERRORS = 20
_NO_RULES = "rule = []"
# Run only on what the TOML reader has accepted. Strings and comments are consumed, lest they pass for keys.
_PLACE = compiled(
    r"""^[ \t]*(?P<table>\[\[?)[ \t]*["']?(?P<name>[\w-]+)["']?[ \t]*(?:\.(?P<child>[\w-]*))?
    | ^[ \t]*+(?P<quote>["']?)(?P<key>[\w-]++)(?P=quote)[ \t]*+[=.]
    | "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*' | \#[^\n]*""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def load(data: bytes | str, *, source: str, known_tools: Schemas | None = None) -> tuple[list[Rule], list[str]]:
    """Return a file's rules and warnings, or raise `PolicyError` with a line for each rule that is wrong."""
    text, document = _parse(data, source)
    top, places = _lines(text)
    for name in document:
        if name != "rule":
            raise PolicyError(f"{source}, line {top.get(name, 1)}: {name!r} is unknown; start each rule with [[rule]]")
    if "rule" not in document:  # more often a failed download or redirect than a wish to remove every rule
        raise PolicyError(f"{source}, line 1: there is no [[rule]]; to remove every rule, write {_NO_RULES}")
    tables = document["rule"]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise PolicyError(f"{source}, line {top.get('rule', 1)}: start each rule with [[rule]], in double brackets")

    def place(number: int, field: str) -> str:
        lines = places[number - 1] if number <= len(places) else {"": top.get("rule", 1)}
        return f"{source}, line {lines.get(field, lines[''])}, rule {number}"

    numbers: dict[Rule, int] = {}
    errors, warnings = [], []
    for number, table in enumerate(tables, 1):
        try:
            rule = _rule(table)
        except FieldError as error:
            errors.append(f"{place(number, error.field)}: {error}")
            continue
        if numbers.setdefault(rule, number) != number:
            warnings.append(f"{place(number, '')}: repeats rule {numbers[rule]}, so it is left out")
        warnings += [f"{place(number, field)}: {doubt}" for field, doubt in doubts(rule, known_tools or {})]
    if errors:
        more = [f"and {len(errors) - _MOST_ERRORS} more"] if len(errors) > _MOST_ERRORS else []
        raise PolicyError("\n".join(errors[:_MOST_ERRORS] + more))
    return list(numbers), warnings


def dump(rules: Iterable[Rule]) -> str:
    """Write rules as the file that `load` reads."""
    return "\n".join(f"[[rule]]\n{tomlkit.dumps(rule.fields())}" for rule in rules) or f"{_NO_RULES}\n"


def diff(old: Iterable[Rule], new: Iterable[Rule]) -> tuple[list[Rule], list[Rule]]:
    """Return the rules to add and those to remove, which keep their IDs. Order is no difference."""
    old, new = list(old), list(new)
    return list(_surplus(new, old)), list(_surplus(old, new))


def _surplus(rules: list[Rule], others: list[Rule]) -> Iterator[Rule]:
    unmatched = Counter(others)
    for rule in rules:
        unmatched[rule] -= 1
        if unmatched[rule] < 0:
            yield rule


def _parse(data: bytes | str, source: str) -> tuple[str, dict[str, Any]]:
    if len(data) > _LARGEST:
        raise PolicyError(f"{source} is larger than {_LARGEST >> 20} MiB, the limit for a policy file")
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        return text, tomllib.loads(text, parse_float=Decimal)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{source}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        number = len(_lines("\n".join(text.split("\n")[: line - 1]))[1]) if found else 0
        rule = f", rule {number}" if number else ""
        raise PolicyError(f"{source}, line {line}{rule}: this is not valid TOML: {error}{_hint(text, line)}") from None


def _hint(text: str, line: int) -> str:
    """Name what pasting leaves behind, which the reader's own message cannot show."""
    content = text.split("\n")[line - 1]
    if content.startswith("```"):
        return "; remove the Markdown fence"
    pasted = re.search(r"[\xa0\u200b\u2018\u2019\u201c\u201d]", content)
    return f"; the line holds a {unicodedata.name(pasted[0]).lower()}, so type it again" if pasted else ""


def _lines(text: str) -> tuple[dict[str, int], list[dict[str, int]]]:
    """Return the line of each top-level name, and of each rule's keys; a rule's own line is under ""."""
    top: dict[str, int] = {}
    rules: list[dict[str, int]] = []
    current, line, counted = top, 1, 0
    for token in _PLACE.finditer(text):
        line += text.count("\n", counted, token.start())
        counted = token.start()
        if token["key"]:
            current.setdefault(token["key"], line)
        elif token["table"]:
            top.setdefault(token["name"], line)
            current = {"": line}
            if (token["table"], token["name"], token["child"]) == ("[[", "rule", None):
                rules.append(current)
            elif token["child"] and rules:
                rules[-1].setdefault(token["child"], line)
    return top, rules


def _rule(table: dict[str, Any]) -> Rule:
    if not isinstance(table.get("per", ""), str):
        raise FieldError("per", 'needs a unit, in quotes, such as "90s", "1h" or "7d"')
    return Rule.from_fields(table)
