import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.errors import ConfigurationError
from executor.redaction import REDACTED, Redactor

redact = Redactor().value
KEY = "sk_" + "live_" + "FAKE0fake" * 3
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9.eyJ" + "zdWIiOiIxIn0.FAKE0fake"
CARD = "4242" * 4

SECRET_NAMES = [
    "password",
    "PASSWORD",
    "PassWord",
    "pAsSwOrD",
    "pass_word",
    "passwd",
    "pwd",
    "pass",
    "db_pass",
    "new_password",
    "password2",
    "password_confirmation",
    "password_hash",
    "userpassword",
    "passphrase",
    "secret",
    "client_secret",
    "clientSecret",
    "SECRET_KEY_BASE",
    "secrets",
    "api_key",
    "apiKey",
    "APIKey",
    "APIKEY",
    "x-api-key",
    "api.key",
    "api_keys",
    "aws_secret_access_key",
    "private_key",
    "privateKeyPem",
    "signing_key",
    "token",
    "access_token",
    "accessToken",
    "ACCESSTOKEN",
    "refresh-token",
    "id_token",
    "X-Auth-Token",
    "csrf_token",
    "session_token",
    "tokens",
    "read_token",
    "input_token",
    "github_token_ci",
    "Authorization",
    "Proxy-Authorization",
    "cookie",
    "Set-Cookie",
    "cookies",
    "auth",
    "credentials",
    "card_number",
    "cardNumber",
    "credit_card",
    "cvv",
    "cvc",
    "cvv2",
    "pin",
    "otp",
    "ssn",
    "social_security_number",
    "jwt",
    "mnemonic",
    "recovery_codes",
    "JSESSIONID",
    "Ocp-Apim-Subscription-Key",
    "passwordForDb",
    "password_for_reset",
    "\uff50assword",
    "pass\u200bword",
    "api__key",
    "Password (new)",
    "MAILGUN_KEY",
    "ACME_KEY",
    "DEVOPS_PAT",
]

SPARED_NAMES = [
    "next_page_token",
    "nextPageToken",
    "page_token",
    "NextToken",
    "NextContinuationToken",
    "sync_token",
    "token_count",
    "max_tokens",
    "input_tokens",
    "total_tokens",
    "totalTokenCount",
    "prompt_tokens_details",
    "token_type",
    "token_expires_at",
    "tokenizer",
    "idempotency_key",
    "key",
    "sort_key",
    "primary_key",
    "public_key",
    "cache_key",
    "api_key_id",
    "secret_name",
    "secret_arn",
    "password_changed_at",
    "password_policy",
    "has_password",
    "author",
    "authority",
    "authorized",
    "authorization_url",
    "session_id",
    "passenger",
    "passport_country",
    "compass",
    "boarding_pass",
    "bypass",
    "shipping",
    "code",
    "status_code",
    "postal_code",
    "signature",
    "card_brand",
    "company",
    "secretary",
    "id",
    "cursor",
    "skiptoken",
    "ClientRequestToken",
    "token_expires_on",
    "last_password_change",
    "cvc_check",
    "x-ratelimit-reset-tokens",
    "CACHE_KEY",
    "STRIPE_PUBLISHABLE_KEY",
    "path",
]


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_secret_name_hides_its_value_in_keys_and_in_text(name):
    assert redact({"a": [{name: "v4lue"}]}) == {"a": [{name: REDACTED}]}
    if name.isascii():
        assert redact(f'got {{"{name}": "v4lue"}}') == f'got {{"{name}": "{REDACTED}"}}'


@pytest.mark.parametrize("name", SPARED_NAMES)
def test_a_name_that_only_resembles_one_is_spared(name):
    value = {name: "v4lue", "text": f"{name}=v4lue"}
    assert redact(value) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"pin": 1234, "credentials": {"a": ["b"]}}, {"pin": REDACTED, "credentials": REDACTED}),
        ([["Authorization", "x"], ["Accept", "y"]], [["Authorization", REDACTED], ["Accept", "y"]]),
        (["Host", "h", "Cookie", "x", "Age", "1"], ["Host", "h", "Cookie", REDACTED, "Age", "1"]),
        (["login", "--password", "x", "-v"], ["login", "--password", REDACTED, "-v"]),
        ({"name": "X-Api-Key", "value": "x"}, {"name": "X-Api-Key", "value": REDACTED}),
        ({"Value": "x", "Key": "DB_PASSWORD"}, {"Value": REDACTED, "Key": "DB_PASSWORD"}),
        ({"number": int(CARD), "card_id": CARD}, {"number": REDACTED, "card_id": REDACTED}),
        ({"d": "x", "kty": "EC", "x": "y"}, {"d": REDACTED, "kty": "EC", "x": "y"}),
        ({"id": KEY, "next_page_token": KEY}, {"id": REDACTED, "next_page_token": REDACTED}),
        ({"log": '"a\\n' + KEY + '"'}, {"log": '"a\\n' + REDACTED + '"'}),
    ],
)
def test_a_secret_is_hidden_wherever_its_name_is(value, expected):
    assert redact(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        {"password": None, "secret": False, "tokens": 12, "usage": {"tokens": {"input": 1, "output": 2}}},
        {"next_page_token": JWT, "order_id": CARD, "id": int(CARD), "created": 1767490902123452},
        {"required": ["password", "email"], "columns": ["id", "password", "email"]},
        {"name": "Accept", "value": "*/*"},
        {"order_ids": [CARD, int(CARD)], "next": f"/items?page_token={JWT}", "body": f'{{"cursor": "{JWT}"}}'},
        ["Forgot your password?", "Contact us"],
        {"\0": "\0", "\ud800": "\udfff", "": 10**5000},
    ],
    ids=range(7),
)
def test_what_a_model_needs_is_spared(value):
    assert redact(value) == value


def test_secrets_in_keys_go_and_no_entry_is_lost_or_moved():
    value = {"a": KEY, KEY: 1, KEY + "2": [KEY], REDACTED: KEY, "z": 4}
    redacted = redact(value)
    assert KEY not in str(redacted)
    assert list(redacted.values()) == [REDACTED, 1, [REDACTED], REDACTED, 4]


def test_a_list_of_nothing_but_tiny_secrets_is_hidden_unread_and_spares_its_neighbours():
    redacted = redact([[f"pin={n}" for n in range(9000)], {"status": "ok"}])
    assert set(redacted[0]) == {f"pin={REDACTED}", REDACTED}
    assert redacted[1] == {"status": "ok"}


@pytest.mark.parametrize("record", [lambda pin: {"query": f"pin={pin}"}, lambda pin: f"SERVICE_TOKEN={pin}"])
def test_many_records_that_each_hold_a_secret_keep_the_rest(record):
    assert redact([record(1000 + n) for n in range(9000)]) == [record(REDACTED)] * 9000


def test_depth_is_no_obstacle():
    value = {"password": "x"}
    for _ in range(20_000):
        value = {"a": [value]}
    value = redact(value)
    for _ in range(20_000):
        value = value["a"][0]
    assert value == {"password": REDACTED}


def test_a_tool_adds_and_spares_names_without_changing_the_original():
    base = Redactor(fields=["iban"], patterns=["EMP-[0-9]+"])
    value = {"IBAN": "x", "dateOfBirth": "y", "access_token": JWT, "note": "EMP-1", "link": {"password": "z"}}
    assert base.extend(fields=["date_of_birth"], keep=["access_token", "link"]).value(value) == {
        "IBAN": REDACTED,
        "dateOfBirth": REDACTED,
        "access_token": JWT,
        "note": REDACTED,
        "link": {"password": REDACTED},
    }
    assert base.value(value)["dateOfBirth"] == "y"
    assert base.value(value)["access_token"] == REDACTED


def test_one_name_need_not_be_in_a_list_and_an_empty_one_is_refused():
    assert Redactor(fields="iban").value({"iban": "x", "i": "y"}) == {"iban": REDACTED, "i": "y"}
    with pytest.raises(ConfigurationError, match="cannot name a field"):
        Redactor(fields=["--"])


WORDS = st.sampled_from(["password", "name", "value", "id", "tokens", "required", "--token", KEY, "a"]) | st.text()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner)
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(JSON)
def test_the_input_is_untouched_and_the_output_is_clean_and_stable(value):
    before = copy.deepcopy(value)
    redacted = redact(value)
    assert value == before
    assert KEY not in repr(redacted)
    assert redact(redacted) == redacted
