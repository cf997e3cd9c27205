"""CSV as the standard library writes it, with its header quoted."""

import csv
import io

import pytest

from executor.redaction import REDACTED, Redactor


def written(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("name", ["password", "API Key"])
def test_a_secret_column_is_hidden_and_the_others_are_kept(delimiter, quoting, name):
    def table(first, second):
        rows = [["id", name, "note"], [1, first, "a, b"], [2, second, "two\nlines"]]
        return written(rows, delimiter=delimiter, quoting=quoting) + "\nThat is all, thanks"

    assert Redactor().value([table("planted", 'pl"an\nted')]) == [table(REDACTED, REDACTED)]


def test_a_users_own_field_names_a_column_too():
    text = written([["id", "iban"], ["a", "planted"]], quoting=csv.QUOTE_ALL)
    assert Redactor(fields=["iban"]).text(text) == text.replace("planted", REDACTED)


def test_a_table_with_no_secret_column_is_untouched():
    text = written([["id", "tokens"], ["a", "12"]], quoting=csv.QUOTE_ALL)
    assert Redactor().text(text) == text
