"""Times the two guards on every call: the policy's decision and redaction. In CPU time; needs no database.

python -m benchmarks.guards [--json]
"""

import argparse
import base64
import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from rich.console import Console
from rich.table import Table

from executor.policy import Facts, Policy, Rule
from executor.redaction import Redactor, storable
from executor.redaction.names import STEMS

MIB = 1 << 20
Case = tuple[str, float | None, Callable[[], object]]  # name, target in ms, work

# Each is repeated to fill 1 MiB, behind a line that wakes the finders which it is aimed at.
HOSTILE = {
    "one letter": ("", "a"),
    "backslashes": ('password="', "\\"),
    "quotes": ("password=[", '"'),
    "brackets": ('"password":', "[ "),
    "a name with no value": ("password=x ", "password"),
    "names and spaces": ("password=x ", "password "),
    "empty assignments": ("", "token=&"),
    "assignments": ("", "a password=x "),
    "spared assignments": ("", "page_token=x "),
    "unclosed elements": ("", "<password>"),
    "pairs": ("", '["token",'),
    "labels": ("", "name=token "),
    "flags": ("", "--page-token a "),
    "URL starts": ("a://b:c@d ", "a://b:"),
    "at signs": ("a://b:", "@a"),
    "JWT starts": ("eyJaaaaaaaa.a.a ", "eyJ-"),
    "private key starts": ("", "-----BEGIN " + "PRIVATE KEY-----"),
    "key prefixes": ("sk-" + "a" * 20, " sk-"),
    "digits": ("", "4"),
    "groups of digits": ("", "4111 "),
    "card numbers": ("", "4242" * 4 + " "),
    "harmless names, read twice": ("\x1b[0m", "code="),
    "colours": ("token=x ", "\x1b[0m"),
    "nested blocks": ("", "token:\n "),
    "calls": ("", 'pin("a")'),
    "unclosed calls": ("", "token(1234,"),
    "table rows": ("|a|token|\n", "|a|b|\n"),
    "table cells": ("", "|token"),
    "one-line tables": ("", "key  a\n\n"),
    "complaints": ("", "a token: is not a "),
    "percent escapes": ("token%3D", "%41"),
}


def decisions() -> Iterator[Case]:
    def deciding(rules: list[Rule], principals: Iterator[str]) -> Callable[[], object]:
        policy, args = Policy(rules), {"order_id": "ORDER-1001", "amount": 20}
        if policy.decide(Facts(next(principals), "t500", "refund", args, {})).decision != "allow":
            raise SystemExit("the benchmark's policy should allow its call")
        return lambda: policy.decide(Facts(next(principals), "t500", "refund", args, {}))

    one, small = itertools.repeat("team500-bot"), "args.amount <= 50"
    teams = [Rule(f"team{n}-*", "refund", "allow", f"args.amount <= {n}") for n in range(1000)]
    tenants = [Rule("*", "refund", "allow", f"tenant == 't{n}' && {small}") for n in range(1000)]
    unindexed = [Rule("*", "*", "deny", f"args.amount == {n + 100}") for n in range(999)] + [Rule("*", "*", "allow")]
    yield "decide: one plain rule", None, deciding([Rule("*", "refund", "allow")], one)
    yield "decide: one condition", None, deciding([Rule("*", "refund", "allow", small)], one)
    yield "decide: 1,000 rules, one a team", 0.1, deciding(teams, one)
    yield "decide: the same, each principal new", 0.1, deciding(teams, (f"team500-{n}" for n in itertools.count()))
    yield "decide: 1,000 rules, one a tenant", 0.1, deciding(tenants, one)
    yield "decide: 1,000 conditions that must all run", None, deciding(unindexed, one)


def orders(size: int, secret_every: int) -> list[dict[str, object]]:
    """Return about `size` bytes of records, no two alike."""
    chance = random.Random(1)

    def order(number: int) -> dict[str, object]:
        query = "access_token" if number % secret_every == 0 else "page"
        return {
            "id": f"ord_{chance.getrandbits(64):x}",
            "amount_cents": chance.randrange(10**5),
            "created_at": f"2026-01-{number % 28 + 1:02}T10:00:00Z",
            "note": f"Customer {number} asked for the parcel to be left with a neighbour.",
            "link": f"https://shop.example/orders?{query}={chance.getrandbits(64):x}",
        }

    return [order(number) for number in range(size // len(json.dumps(order(1), separators=(",", ":"))) + 1)]


def mixture(seed: int) -> str:
    """Return 1 MiB of the hostile pieces in random order, so that many finders wake and none is swamped."""
    pieces = [piece for pair in HOSTILE.values() for piece in pair if "PRIVATE" not in piece] + [*STEMS, *" \n=:'"]
    chance = random.Random(seed)
    return "".join(chance.choices(chance.sample(pieces, len(pieces) // (seed + 1)), k=MIB // 2))[:MIB]


def redactions() -> Iterator[Case]:
    redactor = Redactor()
    store = partial(storable, redactor=redactor, limit_bytes=2 * MIB)
    yield "redact: three flat fields", None, partial(redactor.value, {"order": "ORDER-1", "cents": 5, "why": "late"})
    yield "store: two small fields", None, partial(store, {"ok": True, "id": "re_1"})
    yield "store: 2 KB result, one secret", 0.2, partial(store, orders(2048, 100))
    yield "store: 1 MiB result, a secret in 1% of records", 100, partial(store, orders(MIB, 100))
    yield "store: 1 MiB result, a secret in every record", 100, partial(store, orders(MIB, 1))
    yield "redact: 1 MiB of JSON as text", 100, partial(redactor.text, json.dumps(orders(MIB, 100))[:MIB])
    yield "store: 1 MiB of tiny strings, all secrets", 100, partial(store, [f"pin={n}" for n in range(MIB // 12)])
    by_id = {f"ord_{number:020}": number for number in range(MIB // 33)}
    yield "store: 1 MiB of keys, no two alike", 100, partial(store, by_id)
    prose = "The customer asked for the parcel to be left with a neighbour, and we said yes. " * 1250
    yield "redact: 100 KB of prose", None, partial(redactor.text, prose)
    dump = "".join(f"SERVICE_{n}_HOST=db{n}.internal\nSERVICE_{n}_TOKEN={n:032x}\n" for n in range(MIB // 86))
    yield "redact: 1 MiB of environment, half of it secrets", 100, partial(redactor.text, dump)
    chance = random.Random(1)
    file = base64.urlsafe_b64encode(chance.randbytes(MIB * 3 // 4)).decode()
    yield "redact: 1 MiB of base64", 100, partial(redactor.text, file)
    jumble = "".join(chance.choices([*STEMS, "sk-", "eyJ", "hf_", "AIza", "4242", "-", "_", ".", " "], k=MIB))[:MIB]
    yield "redact: 1 MiB hostile, jumbled names and prefixes", 100, partial(redactor.text, jumble)
    for seed in range(3):
        yield f"redact: 1 MiB hostile, mixture {seed + 1}", 100, partial(redactor.text, mixture(seed))
    for name, (start, unit) in HOSTILE.items():
        yield f"redact: 1 MiB hostile, {name}", 100, partial(redactor.text, (start + unit * (MIB // len(unit)))[:MIB])


def median_ms(work: Callable[[], object]) -> float:
    def seconds(times: int) -> float:
        start = time.thread_time()
        for _ in range(times):
            work()
        return (time.thread_time() - start) / times

    work()
    times = max(1, int(0.02 / seconds(1)))
    return statistics.median(seconds(times) for _ in range(5)) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    as_json = parser.parse_args().json
    rows = [(name, median_ms(work), target) for name, target, work in itertools.chain(decisions(), redactions())]
    if as_json:
        print(json.dumps([{"case": name, "median_ms": ms, "target_ms": target} for name, ms, target in rows], indent=2))
        return
    table = Table("Case", "Median ms", "Target ms", "Met")
    for name, ms, target in rows:
        table.add_row(name, f"{ms:.4f}", *(() if target is None else (f"{target:g}", "yes" if ms < target else "NO")))
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
