from pathlib import Path

import pytest

from executor import Client
from executor.errors import ConfigurationError
from executor.ledger.connection.address import libpq_url
from executor.settings import load_settings


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("REDACT_FIELD", "REDACT_FIELDS"),
        ("REDACTED_FIELDS", "REDACT_FIELDS"),
        ("BROKER_ULR", "BROKER_URL"),
        ("DATABASE_URI", "DATABASE_URL"),
        ("DATADIR", "DATA_DIR"),
        ("TOOL_TIMEOUT", "TOOL_TIMEOUT_SECONDS"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_right_one(slip, meant, monkeypatch):
    Path(".env").write_text(f"export executor_{slip.lower()}=hunter2")
    with pytest.raises(ConfigurationError, match=rf"^EXECUTOR_{slip}, in \.env, .* mean EXECUTOR_{meant}\?$"):
        load_settings()
    monkeypatch.setenv(f"EXECUTOR_{slip}", "hunter2")
    with pytest.raises(ConfigurationError, match="in the environment"):
        load_settings()


def test_other_programs_names_are_left_alone(monkeypatch):
    usual = load_settings()
    others = "NUMBER HOME API API_KEY KEY URL PORT APP_PORT DATABASE_USER DATABASE_URL_RO BROKER_PORT LOG_DIR MEMORY"
    for name in [*others.split(), "TEST_DATABASE_URL", "TEST_MAX_ARGUMENT_BYTE"]:
        monkeypatch.setenv(f"EXECUTOR_{name}", "1")
    assert load_settings() == usual


def test_a_list_that_is_not_json_is_named():
    Path(".env").write_text("EXECUTOR_REDACT_FIELDS=iban,dob")
    with pytest.raises(ConfigurationError, match=r"^EXECUTOR_REDACT_FIELDS: write a list as JSON"):
        load_settings()


def test_a_missing_url_mentions_the_env_file_above(tmp_path, monkeypatch):
    Path(".env").write_text("EXECUTOR_DATABASE_URL=embedded")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    with pytest.raises(ConfigurationError, match=f"{tmp_path}/.env is read only by"):
        Client().migrate()


def test_a_foreign_url_parameter_is_named_but_no_piece_of_a_password():
    with pytest.raises(ConfigurationError, match="`schema`"):
        libpq_url("postgresql://u:p@h/db?sslmode=require&schema=public")
    for url in ("postgresql://u:p/q?hunter2=x@h/db", "postgresql://u:p@ss?hunter2=x@h/db"):
        with pytest.raises(ConfigurationError, match="percent-encoded"):
            libpq_url(url)
