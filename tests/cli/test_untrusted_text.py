import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executor.cli import terminal

HOSTILE = "[red]x[/red]:smile:\x1b]0;title\x07\x9b2J\r\nforged\u202e"


def test_no_command_lets_text_steer_the_terminal(allowed, cli, send):
    calls = [("echo", {"text": HOSTILE, "fail": fail}, f"{HOSTILE}{fail}") for fail in (False, True)] + [(HOSTILE, {})]
    shown = [send("run", *calls, principal=HOSTILE, request=HOSTILE, more=["--label", f"a={HOSTILE}"])]
    for call in cli("calls", "list", "--json").json:
        shown += [cli("calls", "show", call["reference"]), cli("audit", "show", call["reference"])]
    cli("keys", "create", "--principal", HOSTILE, "--role", "viewer")
    for command in ("calls list", "calls list --json", "audit export", "audit export --format csv", "keys list"):
        shown.append(cli(*command.split()))
    shown.append(cli("parse", HOSTILE))
    assert len(shown) == 13
    for ran in shown:
        text = ran.out + ran.err
        assert "[red]x[/red]:smile:" in text
        assert all(line.isprintable() for line in text.split("\n"))
        assert "\nforged" not in ran.out


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_printable_line(text):
    assert terminal.plain(text).isprintable()
    assert terminal.plain(text) == text or not text.isprintable()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_exported_cell_is_a_formula(allowed, cli, send, delimiter):
    names = ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", 'a;=1;"=2', 'a",=1', "a\n=1"]
    for name in names:
        send("submit", ("pay", {}), principal=name)
    exported = cli("audit", "export", "--format", "csv").out
    cells = [cell for row in csv.reader(io.StringIO(exported), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
    assert list(csv.DictReader(io.StringIO(exported)))[1]["principal"] == "'=1+1"
    assert [json.loads(line)["principal"] for line in cli("audit", "export").out.splitlines()][1:] == names
