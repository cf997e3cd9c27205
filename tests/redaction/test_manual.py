import re

import pytest

from executor.redaction import REDACTED, Redactor
from executor.settings import load_settings
from tests.support.docs import ROOT, blocks

PAGE = "docs/redaction.md"


@pytest.mark.parametrize("example", blocks(PAGE, "python"), ids=lambda _: "")
def test_the_examples_run(example):
    exec(example, {})


def test_the_settings_do_what_the_page_says(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(*blocks(PAGE, "dotenv"))
    monkeypatch.chdir(tmp_path)
    settings = load_settings()
    redactor = Redactor(settings.redact_fields, settings.redact_patterns, settings.keep_fields)
    redacted = redactor.value({"IBAN": "x", "by": "EMP-123456", "share_token": "y"})
    assert redacted == {"IBAN": REDACTED, "by": REDACTED, "share_token": "y"}


def test_the_listed_names_are_hidden_or_spared():
    tables = re.findall(r"Some of the names \|\n(.*?)\n\n", (ROOT / PAGE).read_text(encoding="utf-8"), re.DOTALL)
    for table, expected in zip(tables, (REDACTED, "x"), strict=True):
        names = re.findall("`(.+?)`", table)
        assert set(Redactor().value(dict.fromkeys(names, "x")).values()) == {expected}
