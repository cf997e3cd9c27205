"""A rule's CEL condition. It is true, false or unreadable, and CEL's own error texts never leave this module."""

import re
from functools import cache, lru_cache
from typing import Any

from executor.policy.facts import EXACT, Facts, Path, Reading, Reads, Unreadable
from executor.regexes import compiled

_STRING = r"""(?:[bB]?[rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^'\n]*'|"[^"\n]*")
    |[bB]?(?:'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"))"""
_PLAIN_STRING = r"""(?:'[^'\\\n]+'|"[^"\\\n]+")"""
# A name before `(` is a method, and one before a comment might be. Either way, the whole value before it is read.
_PATH = rf"(?:args|context|principal|tenant|tool)\b(?:\s*\.\s*\w++(?!\s*(?:\(|//))|\[{_PLAIN_STRING}\])*"
_STEP = compiled(rf"{_PLAIN_STRING}|\w+")
_TOKEN = compiled(
    rf"""//[^\n]* | matches\(\s*(?P<regex>{_STRING})\s*\) | {_STRING} | (?P<path>{_PATH}) | 0[xX]\w+
    | (?P<double>[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)? | [0-9]+[eE][-+]?[0-9]+) | \w+ | \|\| | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_GUARD = compiled(rf"\s*({_PATH})\s*==\s*({_PLAIN_STRING})\s*(?:&&|\Z)", re.ASCII)


class Condition:
    """Compiled at first use, so a stored rule that no longer compiles fails closed instead of failing to load.

    `guard` is the `(path, text)` of a condition such as `tenant == 'acme' && ...`, which any other text makes false.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self._compiled: tuple[Any, str | None] | None = None
        self.paths: list[Path] = []
        self._reads: Reads = {}
        self._regexes: list[str] = []
        self._rounds_integers = False
        depth, conjunction = 0, True
        for token in _TOKEN.finditer(source):
            if token["path"]:
                self.paths.append(_path(token["path"]))
                _add(self._reads, self.paths[-1])
            elif token["regex"]:
                self._regexes.append(token["regex"])
            elif token[0] == "double" or (token["double"] and float(token[0]) >= EXACT):
                self._rounds_integers = True
            depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
            if depth == 0 and token[0] in ("||", "?"):
                conjunction = False
        guard = _GUARD.match(source) if conjunction else None
        self.guard = (_path(guard[1]), guard[2][1:-1]) if guard else None

    def problem(self) -> str | None:
        """Say why this cannot be a condition, if it cannot."""
        return self._compile()[1]

    def evaluate(self, facts: Facts) -> bool:
        """Return the condition's answer, or raise `Unreadable`."""
        if self.guard and facts.text_at(self.guard[0]) not in (None, self.guard[1]):
            return False
        program, problem = self._compiled or self._compile()
        if problem:
            raise Unreadable("it does not compile")
        answer = None
        try:
            for data in Reading(facts, self._reads, self._rounds_integers):
                value = program.eval(data=data).value()
                if value is not True and value is not False:  # an error is a truthy string that may quote arguments
                    raise Unreadable("a value is missing or of another type, or the answer is not true or false")
                if answer is not None and answer is not value:
                    raise Unreadable("a number has too many digits to compare exactly")
                answer = value
        except Unreadable:
            raise
        except Exception:
            raise Unreadable("what it reads is too large or too deep") from None
        return answer is True

    def _compile(self) -> tuple[Any, str | None]:
        if self._compiled is None:
            try:
                program = _environment().compile(self.source)
                self._compiled = program, self._flaw(program)
            except (RuntimeError, TypeError) as error:
                found = re.search(r"<input>:(-?\d+):(-?\d+): (.*?)(?: \(in container ''\))?$", str(error), re.MULTILINE)
                where = f": {found[3]} (at {found[1]}:{found[2]} of the condition)" if found else ""
                self._compiled = None, f"is not valid CEL{where}; it may read args, context, principal, tenant and tool"
        return self._compiled

    def _flaw(self, program: Any) -> str | None:
        kind = program.return_type().name()
        if kind not in ("BOOL", "DYN"):
            return f"gives {kind.lower()}, not true or false; write a comparison, such as args.amount <= 50"
        for regex in self._regexes:  # CEL itself would only object when a call arrives
            if not isinstance(_environment().compile(f"''.matches({regex})").eval().value(), bool):
                return f"holds {regex}, which is not a regular expression in RE2 syntax"
        return None


@lru_cache(maxsize=4096)
def condition(source: str) -> Condition:
    """Return the condition for this text, shared so that reloading a policy compiles only what changed."""
    return Condition(source)


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    text, anything = cel.Type.STRING, cel.Type.DYN
    fields = cel.Type.Map(text, anything)
    variables = {"args": fields, "context": fields, "principal": text, "tool": text, "tenant": anything}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


def _path(source: str) -> Path:
    return tuple(step[1:-1] if step[0] in "'\"" else step for step in _STEP.findall(source))


def _add(reads: Reads, path: Path) -> None:
    for name in path[:-1]:
        below = reads.setdefault(name, {})
        if below is None:
            return
        reads = below
    reads[path[-1]] = None
