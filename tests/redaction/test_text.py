"""A model-labelled corpus of text that must be redacted and text that must be spared. Every secret is made up."""

import json
import time
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.guards import HOSTILE
from executor.errors import ConfigurationError
from executor.redaction import REDACTED, Redactor
from executor.redaction.spans import TOO_DENSE

redact = Redactor().text
S = "Fake" + "9Value7"
BODY = "FAKE0fake" * 4
JWT = ".".join(["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJ" + "zdWIiOiIxIn0", BODY])
CARD = "4242" * 4
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n{BODY}==\n-----END RSA PRIVATE KEY-----"

# § stands for the secret, and for the mark that takes its place.
NAMED = r"""
password=§
password = §
PASSWORD: §
export DB_PASSWORD="§"
export AWS_SECRET_ACCESS_KEY=§
GITHUB_TOKEN_CI=§
env PGPASSWORD=§ psql -h db
DB_PASS=§
spring.datasource.password=§
level=info password=§ user=ann
login failed for ann with password=§ at 10:00
Server=db;User Id=sa;Pwd=§;Encrypt=true
AccountName=a;AccountKey=§;EndpointSuffix=core.windows.net
postgresql://app:§@db.example:5432/shop
redis://:§@cache.example/0
amqp://ann@corp:§@mq.example
see https://a.example:8443/x and https://u:§@b.example/y?to=ann@c.example
https://api.example/v1?api_key=§&page=2
https://api.example/v1?q=1&key=§
https://api.example/cb#access_token=§&token_type=bearer
https://b.example/o?X-Amz-Signature=§&X-Amz-Expires=60
https://b.example/o?sv=2020&sig=§
https://a.example/?user[password]=§&x=1
https://a.example/?user%5Bpassword%5D=§&x=1
https://a.example/?next=%2Fcb%3Faccess_token%3D§%26x%3D1
Authorization: §
proxy-authorization: §
Cookie: §
Set-Cookie: §
X-Api-Key: §
curl -H "Authorization: §" https://api.example
curl -H 'x-auth-token: §' -u ann:§ https://api.example
sent Bearer § to the server
mysql --password § --host db
mysql --password=§ --host db
Incorrect API key: §
Invalid token: §
the password is § now
{"password": "§", "user": "ann"}
{"user":{"clientSecret":"§"},"n":1}
{"password" : "§"}
{"pass\u0077ord": "§"}
{\u0022password\u0022:\u0022§\u0022}
upstream said {"error": "bad", "refresh_token": "§
{'password': '§', 'user': 'ann'}
{b'authorization': b'§'}
Login(user='ann', password='§')
Login(user=ann, password=§)
Settings(api_key=SecretStr('§'))
os.environ["API_KEY"] = "§"
{:password => "§"}
password := "§"
[("Authorization", "§"), ("Accept", "*/*")]
[(b'cookie', b'§')]
Command '['login', '--token', '§', '-v']' failed
[{"name": "Authorization", "value": "§"}]
[{"value": "§", "name": "Authorization"}]
Header(name='X-Api-Key', value='§')
<input name="password" value="§">
<input name="password" type="hidden" value="§">
<user><password>§</password><name>ann</name></user>
<wsse:Password Type="text">§</wsse:Password>
https://a.example/x?a=1&amp;key=§
jdbc:oracle:thin:scott/§@db:1521/shop
app:§@tcp(db:3306)/shop
ENV API_KEY §
machine api.example login ann password §
CREATE USER ann WITH PASSWORD '§';
ALTER USER ann IDENTIFIED BY '§';
mysql -u root -p§ shop
redis-cli -h cache -a § ping
api_key: str = "§"
{&quot;password&quot;:&quot;§&quot;}
“password”: “§”
**Password**: §
<property name="password">§</property>
<key>password</key><string>§</string>
user.setPassword("§");
client.with_api_key('§').build()
setToken(`§`)
builder.password("§").user("ann")
set_token(b"§")
setPassword(user, "§")
setPassword(new String("§"))
| password | § |
DB_PASSWORD    §
İİİ ünïcode password=§ ünïcode
""".strip().splitlines()
NAMED += [
    "| Setting | Value |\n|---|---|\n| host | db |\n| **API key** | § |\n| port | 80 |",
    "| user | password | role |\n|---|:-:|---|\n| ann | § | admin |\n| bob | § | guest |\n\nDone | ok",
    "+----+-------+\n| id | token |\n+----+-------+\n| 1  | § |\n+----+-------+",
    " id | api_key\n----+--------\n  1 | §\n(1 row)",
    " password \n----------\n §\n(1 row)",
    "id       | 1\npassword | §",
    "│ user │ secret │\n├──────┼────────┤\n│ ann  │ § │",
    "NAME   TOKEN        AGE\nci     §  3d\nweb    §  4d",
    "user\tpassword\r\nann\t§\r\nbob\t§",
    "id,password,email\n1,§,ann@example.com",
    "db:\n  user: ann\n  password: §\n  port: 5432",
    "- name: DB_PASSWORD\n  value: §\n- name: PORT\n  value: 80",
    "A=1\r\nAPI_TOKEN=§\r\nB=2",
    'password = """§"""',
    "db:\n  password:\n    §\n  port: 5432",
    "\x1b[36mpassword\x1b[0m=\x1b[35m§\x1b[0m user=ann",
    '{\n  "password":\n    "§"\n}',
    "\0\ud800 password=§ \udfff",
]

SHAPED = [
    JWT,
    PEM,
    CARD,
    "4242 4242 4242 4242",
    "5555-5555-5555-4444",
    "3782 822463 10005",
    "6011111111111117",
    "2223003122003222",
    "AKIA" + "FAKE" * 4,
    "SG." + BODY[:22] + "." + BODY,
    "shpat_" + "0a1b" * 8,
    *(
        prefix + BODY
        for prefix in [
            "sk_live_",
            "sk_test_",
            "rk_live_",
            "whsec_",
            "sk-",
            "sk-proj-",
            "sk-ant-api03-",
            "ghp_",
            "ghs_",
            "github_pat_",
            "glpat-",
            "xoxb-",
            "xapp-1-",
            "AIza",
            "ya29.",
            "GOCSPX-",
            "npm_",
            "pypi-AgE",
            "hf_",
            "gsk_",
            "xai-",
            "sq0atp-",
            "hvs.",
            "dckr_pat_",
        ]
    ),
]

SPARED = r"""
next_page_token=CiAKGjBpNDd2Nmp2
https://api.example/v1/items?pageToken=CiAKGjBpNDd2&max_tokens=100&sort_key=name
{"nextToken": "abc123", "token_count": 512, "total_tokens": 90, "token_type": "bearer", "tokens": 12}
{"password": null, "has_password": true, "secret": false}
{"required": ["password", "email"]}
["user", "password", "email"]
page token: CiAKGjBp
tokens: 1,024
idempotency_key=7f3c9a
550e8400-e29b-41d4-a716-446655440000
42424242-4242-4242-4242-424242424242
commit 9fceb02d0ae598e95dc970b74767f19372d61af8
sha256:4242424242424242a3bf4f1b2b0b822cd15d6c15b0f00a08
2026-01-04T01:41:42.123456+00:00
1767490902 1767490902123 1767490902123452 1767490902123456789 20260104014142
0.4242424242424242
4242424242424241
order_id=4242424242424242
re_3MtwBwLkdIwHu7ix28a3tqPa ch_3MmlLrLkdIwHu7ix0snN0B15 cus_NffrFeUfNV2Hib call_Ab12Cd34Ef56Gh78Ij90Kl12
pk_live_FAKE0fakeFAKE0fake
arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod-AbCdEf
task-aB3dE5gH7jK9mN1pQ2sT4vW6 risk_live_assessment2024
https://example.com:8443/users/ann@example.com
ssh://git@example.com:22/repo.git
{"url":"http://db.example:5432","owner":"ann@example.com"}
Your password was changed. The token is invalid, and the secret is out.
Reset your password: please follow the link.
Invalid token: expired
password: Field required
{"label":"Password:","url":"https://a.example/?token=","n":1}
The bearer of this letter has Basic authentication and Bearer tokens.
Basic Information
author: Ann Lee
keyboard=us shipping=express bypass=1 mapping=none
status_code=200 postal_code=90210 session_id=abc
File "auth/token.py:12"
PWD=/home/ann
<password/> and <p>password</p>
-----BEGIN PUBLIC KEY-----
+1 415 555 2671
https://graph.example/users?$skiptoken=RFNwdAIAAQ&code=US
postgres://db.example:5432/shop?user=ann@example.com
["Accept", "Authorization", "Content-Type"]
--- PASS: TestLogin (0.00s)
Failed to get token: connection refused
Here is the secret: practise every day.
Use the --token option, or --password-stdin instead.
auth: add login page
auth: fix typo
9fceb02 auth: redirect to the OAuth2 page after login (#123)
cookies: show the banner once
password: String should have at least 8 characters
password: too short; email: Field required
get_secret("prod/db") count_tokens("hello") setPassword(password) TokenError("expired")
cat token | wc -c
user,password,email
| password | string |
| max_tokens | 100 |
date -u +%H:%M:%S
""".strip().splitlines()


@pytest.mark.parametrize("template", NAMED)
def test_only_the_secret_is_replaced(template):
    assert redact(template.replace("§", S)) == template.replace("§", REDACTED)


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize("template", [one for one in NAMED if "\\u" not in one])
def test_json_inside_text_inside_json_stays_json(template, levels):
    text = template.replace("§", S)
    for _ in range(levels):
        text = json.dumps({"body": text, "status": 401})
    text = redact(text)
    for _ in range(levels):
        outer = json.loads(text)
        text = outer["body"]
        assert outer["status"] == 401
    assert S not in text


@pytest.mark.parametrize("secret", SHAPED)
@pytest.mark.parametrize("template", ["§", "got § back.", '{"note": "one\\n§\\ntwo"}', "x=§&y=1", "('§',)"])
def test_a_shape_is_found_without_a_name(secret, template):
    assert redact(template.replace("§", secret)) == template.replace("§", REDACTED)


@pytest.mark.parametrize("text", SPARED)
def test_what_a_model_needs_is_spared(text):
    assert redact(text) == text
    assert redact(json.dumps([text])) == json.dumps([text])


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DB_PASSWORD=§\nPORT=1", "correct horse battery"),
        ("  password: §\n  port: 1", "correct horse battery"),
        ("  password: §\n  port: 1", "a horse called 9"),
        ("x password=§ y", "a&b;c,d'e"),
        ('{"password": "§", "n": 1}', r"a\"b\\"),
        ("postgres://app:§@db/shop", "p@ss/w:rd#1"),
        ("Cookie: §\nHost: a", 'sid=1; theme="dark"; other=2'),
        ("Authorization: §\nHost: a", 'Digest username="ann", response="6629fae4"'),
        ("private_key: |\n§\nport: 1", "  one\n  two"),
        ("sent Basic § today", "YW5uOmh1bnRlcjI="),
        ("cut short: §", PEM[:60]),
        ("https://hooks.slack.com/services/§ ok", "T000/B000/" + BODY),
        ("card § 12/30", "4242 4242 4242 4242 124"),
        ("paid 2026 § today", "4242 4242 4242 4242"),
        ("card-§", CARD),
        ("password: §", "invalid x"),
        ("login with password: §", "invalid x"),
        ("bad token: §", f"expired value {S}"),
        ("login with password: §", f"the {S}"),
        ("password: §", "not my real horse"),
        ("password: §", "add login page"),
        ("auth: §", f"use this {S}"),
        ("auth: §", "Basic abc def"),
        ("HTTPBasicAuth(§).go()", f'"ann", "{S}"'),
        ("setPin(§)", "1234"),
        ("| user | password |\n|-|-|\n| ann | § |", r"a\|b c"),
        ("id,password,role\n1,§,admin", '"a,b"'),
        ("A=1\nDB_PASSWORD=§\nPORT=1", "&a=b\" c',d=e;f=g"),
        ('{"Env": ["DB_PASSWORD=§", "PORT=1"]}', r"two words\"x"),
        ("postgres://app:§@db/shop", "1234/a@b.c?d,e"),
        ("credentials:\r\n  §\r\nport: 1", "user: ann\r\n  code: 7"),
        ("passwords:\n§\nport: 1", "- one\n- two"),
        ('1,"{""password"":""§""}",2', S),
        ('["Host", "a", "Authorization", "§", "Age", "1"]', f"Token {S}"),
        ('curl -b "§" https://a.example', f"sid={S}; theme=dark"),
        ("https://a.example/cb?code=§&state=1", BODY),
        ("https://a.example/o?Expires=1&Signature=§", BODY),
        ('{"kty": "EC", "d": "§", "crv": "P-256"}', BODY),
        ("Private-Lines: 2\n§\nPrivate-MAC: 1", f"{BODY}\n{BODY}"),
        ("my card number: § (Visa)", "1234 5678 9012 3456"),
    ],
)
def test_the_whole_of_an_awkward_secret_goes(template, secret):
    assert redact(template.replace("§", secret)) == template.replace("§", REDACTED)


@pytest.mark.parametrize("value", [1234, ["a", "]"], {"user": "}", "more": {"x": [1]}}, int(CARD)])
def test_a_secret_that_is_no_string_leaves_valid_json(value):
    name = "number" if value == int(CARD) else "credentials"
    assert json.loads(redact(json.dumps({name: value, "n": 1}))) == {name: REDACTED, "n": 1}


def test_a_long_table_keeps_its_other_columns():
    text = "id,password,user\n" + "".join(f"{number},§,ann\n" for number in range(12_000))
    assert redact(text.replace("§", S)) == text.replace("§", REDACTED)


def test_a_header_that_may_be_a_row_loses_its_value():
    assert "hunter" not in redact("| Password | hunter |\n|---|---|\n| User | ann |")


def test_a_percent_encoded_url_loses_its_password():
    assert S not in redact("next=" + quote(f"postgres://app:{S}@db/shop", safe=""))


@pytest.mark.parametrize("template", ["db_password = §", "user   token\nann    §"])
def test_a_secret_is_found_wherever_it_lies_in_a_long_text(template):
    for length in range(8160, 8200):
        text = f"{'.' * length}\n{template}\n{'.' * 9000}"
        assert redact(text.replace("§", S)) == text.replace("§", REDACTED)


def test_a_text_of_nothing_but_secrets_is_hidden_whole():
    assert redact("x pin=1 " * 20_000) == TOO_DENSE


@pytest.mark.parametrize(
    "record",
    [
        "API_KEY_#=§\n",
        "HOST_#=db\nDB_PASSWORD=§\n",
        '{"id":#,"token":"§"},',
        '{"code":"US"},',
        "\x1b[36mtoken\x1b[0m=§ user=#\n",
        "-[ RECORD # ]----\nid    | #\nname  | ann\ntoken | §\n",
        "name   user#\ntoken  §\n\n",
        "id     #\nname   ann\ntoken  null\n\n",
        '{"input_tokens":#,"tokens":12},',
        "| user# | token | § |\n",
    ],
)
def test_a_large_dump_keeps_all_but_its_secrets(record):
    text = "| who | kind | value |\n|-|-|-|\n" * record.startswith("|")
    text += "".join(record.replace("#", str(number)) for number in range(12_000))
    assert redact(text.replace("§", S)) == text.replace("§", REDACTED)


@pytest.mark.parametrize("levels", [0, 1, 2, 3])
@pytest.mark.parametrize("secret", ['ab" cd', "ab' cd", 'a", "b', 'a\\" b"', "a\\nb c", 'a"} b'])
@pytest.mark.parametrize("template", ["DB_PASSWORD=§", "A=1\nDB_PASSWORD=§\nB=2", "a=1\ndb.pwd=§", "A: 1\nCookie: §"])
def test_a_quote_does_not_end_a_line_inside_json(template, secret, levels):
    text, expected = template.replace("§", secret), template.replace("§", REDACTED)
    for _ in range(levels):
        text, expected = (json.dumps({"out": one, "n": "kept"}) for one in (text, expected))
    assert redact(text) == expected


@pytest.mark.parametrize("name", HOSTILE)
def test_time_grows_no_faster_than_a_hostile_text(name):
    def seconds(size):
        text = HOSTILE[name][0] + HOSTILE[name][1] * (size // len(HOSTILE[name][1]))
        began = time.thread_time()
        redact(text)
        return time.thread_time() - began

    seconds(100)  # compiles the patterns
    assert min(seconds(80_000) for _ in range(2)) < 30 * seconds(8_000) + 0.005


def test_own_fields_patterns_and_kept_names_apply_to_text():
    redactor = Redactor(fields=["tax_id"], patterns=[r"EMP-\d{6}"], keep=["share_token"])
    text = redactor.text('\ud800é EMP-123456 taxId=12 {"TAX-ID": "9"} share_token=abc syntax_id=3')
    assert text == f'\ud800é {REDACTED} taxId={REDACTED} {{"TAX-ID": "{REDACTED}"}} share_token=abc syntax_id=3'
    assert redactor.text("next=%3Ftax_id%3D12") == f"next=%3Ftax_id%3D{REDACTED}"


@pytest.mark.parametrize("pattern", ["(", "(?<=a)b", "a*", 5, "\ud800"])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(ConfigurationError, match="pattern 2"):
        Redactor(patterns=["ok", pattern])


FRAGMENTS = st.lists(
    st.sampled_from(
        [*"\"'\\=:,{}[]()<>|&\n \0\ud800İ", "password", "--token", "%22", "\\u0022", "://", "@", "value", "\t", "\\n"]
    ),
    max_size=25,
).map("".join)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(FRAGMENTS, FRAGMENTS, st.sampled_from(SHAPED))
def test_no_neighbour_hides_a_shaped_secret(before, after, secret):
    assert secret not in redact(f"{before} {secret} {after}")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(st.sampled_from("ab\"'\\ ,}\n\té")))
def test_any_json_string_is_replaced_exactly(secret):
    text = json.dumps(json.dumps({"password": secret + "x", "n": "kept"}))
    assert json.loads(json.loads(redact(text))) == {"password": REDACTED, "n": "kept"}
