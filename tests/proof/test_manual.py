"""The guarantees page says what the code and the crash tests say."""

import re

from executor import Status
from executor.ledger.calls.transitions import TRANSITIONS
from tests.proof.expected import AFTER_A_KILL
from tests.proof.stage import TOOLS, execute, request
from tests.support.docs import ROOT, blocks

PAGE = "docs/guarantees.md"


def test_the_diagram_has_every_state_and_transition():
    [diagram] = blocks(PAGE, "mermaid")
    arrows = set(re.findall(r"(\w+) --> (\w+)", diagram))

    assert arrows == {(before, after) for before, afters in TRANSITIONS.items() for after in afters}
    assert {state for arrow in arrows for state in arrow} == set(Status)


def test_the_crash_table_is_what_the_crash_tests_expect():
    text = (ROOT / PAGE).read_text(encoding="utf-8")
    header, _, *lines = re.search(r"^\| Killed at .*?(?=\n\n)", text, re.MULTILINE | re.DOTALL)[0].splitlines()
    effects = cells(header)[2:]
    rows = {point: dict(zip(effects, rest, strict=True)) for point, _, *rest in map(cells, lines)}

    assert rows == {
        point: {effect: ", ".join(map(str, row.get(effect, ["-"]))) for effect in TOOLS}
        for point, row in AFTER_A_KILL.items()
    }


def test_the_example_settles_an_unknown_call(stage):
    stage.spawn(execute, request("external"), at="returned").wait()
    stage.pass_a_lease()
    app = stage.app()
    [outcome] = app.execute(**request("external")).outcomes
    assert outcome.status == "unknown"

    [example] = blocks(PAGE, "python")
    exec(example, {"app": app, "find_at_provider": lambda call: {"receipt": stage.far.ask("receipt", call.reference)}})

    assert stage.story(settled := app.outcome(outcome.reference)) == ("succeeded", 1, 1)
    assert settled.result == {"receipt": 1}


def cells(line):
    return [cell.strip().replace("`", "") for cell in line.strip("|").split("|")]
