import json
from importlib import import_module
from urllib.parse import quote

import django
import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from django_jobgroups.backend import as_job
from tests.admin.pages import JOBS, url_of
from tests.admin.scenes import Raise, drained
from tests.support.internals import MASK, Masker, Secrets, sentry

SECRET = "hunter2-s3cr3t"


def shown(arguments):
    return str(Masker("any").fields(json.dumps(arguments)))


def error_of(arguments, text):
    masker = Masker("any")
    masker.fields(json.dumps(arguments))
    return masker.error(text)


TEXTS = [
    f"Authorization=Bearer {SECRET}",
    f"Authorization: Basic {SECRET}",
    f"authorization: bearer {SECRET}",
    f"Accept: */*\r\nX-Api-Key: {SECRET}\r\nHost: a",
    f"Cookie: theme=dark; sid={SECRET}",
    f"pg_dump --dbname=postgresql://app:{SECRET}@host/app",
    f"postgresql://app:a@{SECRET}@host/app",
    f"postgresql://app:a/{SECRET}@host/app",
    f"redis://:{SECRET}@host",
    f"https://{SECRET}@example.com/repo.git",
    f"host=db password='two {SECRET}' user=ann",
    f'password = "two {SECRET}"',
    f"Server=db;Pwd={SECRET};User Id=ann",
    f"PGPASSWORD=a&{SECRET} psql",
    f"options=--password={SECRET}",
    f"mysql --password {SECRET} shop",
    f"curl -H 'X-Auth-Token: {SECRET}' https://example.com",
    f"https://example.com/?user[password]={SECRET}&page=2",
    f"https://example.com/?key={SECRET}",
    f"db:\n  password: {SECRET}\n",
    f"<login><password>{SECRET}</password></login>",
    json.dumps({"password": f'a "quoted" {SECRET}'}),
    json.dumps({"body": json.dumps({"password": SECRET})}),
    json.dumps({"tokens": ["first", SECRET]}),
    repr({"api_key": SECRET}),
    repr(["mysql", "--password", SECRET]),
    repr(["mysql", f"--password=two {SECRET}"]),
    f"smtp://me@example.com:{SECRET}@mail/",
    f"password: |\n  {SECRET}",
    f"db:\r\n  password: >-\r\n    first\r\n\r\n    {SECRET}\r\n  user: ann",
    f"db:\n  password: two {SECRET}\n",
    f"curl -u me:{SECRET} https://example.com",
    f"curl --user='me@example.com:two {SECRET}'",
    repr(["curl", "--user", f"me:{SECRET}"]),
    f"ALTER USER a WITH PASSWORD 'it''s {SECRET}'",
    f"create user a identified by '{SECRET}'",
    repr(f"ALTER USER \"a\" PASSWORD '{SECRET}'"),
    f"user%5Bpassword%5D={SECRET}",
    f"user%5bpin%5d={SECRET}",
    f"?next=%2Fa%3Ftoken%3D{SECRET}",
    f"?sig={SECRET}",
    f"<wsse:Password Type='x'>{SECRET}</wsse:Password>",
    f"<password><![CDATA[<{SECRET}]]></password>",
    f"<body><![CDATA[<password>\n  {SECRET}\n</password>]]></body>",
    f"<login password='{SECRET}'>ann</login>",
    f"sk_live_{SECRET}",
    f"whsec_ab+/{SECRET}",
    f"-----BEGIN PRIVATE KEY-----\n{SECRET.replace('-', '') * 3}\n-----END PRIVATE KEY-----",
]


@pytest.mark.parametrize("text", TEXTS)
def test_a_secret_within_a_text_is_masked_in_arguments_and_errors(text):
    for masked in (shown({"text": text}), error_of({}, f"OSError: {text}")):
        assert "s3cr3t" not in masked
        assert MASK in masked


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": SECRET},
        {"API_KEY": SECRET},
        {"accessToken": SECRET},
        {"stripeKey": SECRET},
        {"secret_key": SECRET},
        {"key": SECRET},
        {"keys": [SECRET]},
        {"mailgun_key": SECRET},
        {"creds": ["me", SECRET]},
        {"command": ["curl", "--user", f"me:{SECRET}"]},
        {"command": f"curl -u me:{SECRET} https://example.com"},
        {"ParameterKey": "DbPassword", "ParameterValue": SECRET},
        {"option_name": "token", "option_value": SECRET},
        {"secret_value": SECRET},
        {"yaml": f"password: |\n  {SECRET}\nuser: ann"},
        {"yaml": f"password: {SECRET} # The old one"},
        {"url": f"/?next=%2Fa%3Ftoken%3D{SECRET}%26page%3D2"},
        {"command": ["mysql", "--password", SECRET, "shop"]},
        {"parameters": [{"Key": "DbPassword", "Value": SECRET}]},
        {"headers": {"Authorization": f"Token {SECRET}"}},
        {"header": f"Authorization=Bearer {SECRET}"},
        {"header": f"X-Api-Key: {SECRET}"},
        {"command": f"--dbname=postgresql://app:{SECRET}@host/app"},
        {"dsn": f"postgresql://app:{SECRET}@host/app"},
        {"body": json.dumps({"credentials": {"a": {"b": 1}, "word": SECRET}})},
        {"password": SECRET, "note": f"It is {SECRET}."},
        {"credentials": {"user": "ann", "word": SECRET}},
        {"args": [], "kwargs": {"accounts": [{"client-secret": [SECRET]}]}},
        {"headers": [["Authorization", SECRET]]},
        {"headers": [{"name": "X-Api-Key", "value": SECRET}]},
        {"header": f"Bearer {SECRET}"},
        {"url": f"postgres://ann:{SECRET}@db/shop"},
        {"url": f"https://example.com/feed?page=2&token={SECRET}"},
        {"url": f"https://example.com/?next=/feed?token={SECRET}"},
        {"command": f"--source=ftp://ann:{SECRET}@example.com"},
        {"connection": f"host=db password={SECRET}"},
        {"feeds": {f"https://ann:{SECRET}@example.com": 1}},
    ],
    ids=str,
)
def test_a_secret_is_masked_wherever_it_is(arguments):
    assert SECRET not in shown(arguments)
    assert MASK in shown(arguments)
    assert error_of(arguments, f"OSError: {SECRET} is wrong") == f"OSError: {MASK} is wrong"


@pytest.mark.parametrize(
    "arguments",
    [
        {"rows": [{"id": n, "name": "a", "token": SECRET if n == 139 else ""} for n in range(150)]},
        {**{f"field{n}": n for n in range(150)}, "token": SECRET},
        {"text": f"{'x ' * 5000}token={SECRET}"},
        {"deep": json.loads("[" * 30 + json.dumps({"token": SECRET}) + "]" * 30)},
    ],
    ids=["item", "field", "text", "depth"],
)
def test_a_secret_in_what_is_cut_is_still_masked_in_the_error(arguments):
    assert error_of(arguments, f"OSError: {SECRET}") == f"OSError: {MASK}"


@pytest.mark.parametrize("spell", [repr, json.dumps, quote, lambda text: repr(text.encode())])
def test_an_escaped_secret_is_masked(spell):
    secret = "pä ss\\'\"w0rd"
    assert "w0rd" not in error_of({"password": secret}, f"OSError: {spell(secret)}")


def test_a_secret_that_an_error_has_cut_short_is_masked():
    secret = "0123456789abcdefghijklmnopqrstuvwxyzABCD"
    assert error_of({"token": secret}, f"OSError: {secret[:32]}...") == f"OSError: {MASK}..."


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("GET /?page=2&token={0}&size=9, Authorization=Bearer {0}", SECRET),
        ("f(password='{0}', user='ann')", SECRET),
        ("smtp://me@example.com:{0}@mail:25/", SECRET),
        ("password: {0}\nuser: ann", "two words"),
        ("password: {0}, user: ann", "two words"),
        ("Authorization: Basic {0}\r\nHost: a", SECRET),
        ("db:\n  password: |\n    {0}\n  user: ann", "two\n    lines"),
        ("<a:Password b='c'>{0}</a:Password><user>ann</user>", "two words"),
    ],
)
def test_only_the_secret_is_masked(text, secret):
    assert error_of({}, text.format(secret)) == text.format(MASK)


def test_the_name_beside_a_secret_value_is_shown():
    assert "DbPassword" in shown({"ParameterKey": "DbPassword", "ParameterValue": SECRET})


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "signing_key", "encryptionKey", "licence_key", "stripe_key", "db_pass"),
        *("dbpass", "DBPASS", "smtppw", "adminpwd", "pw", "user_pw", "totp", "wifiPsk"),
        *("recovery_codes", "backupCode"),
    ],
)
def test_a_secret_name_masks_even_a_plain_word(name):
    assert "acme" not in shown({name: "acme"})


@pytest.mark.parametrize("name", ["bypass", "compass", "pwm", "upward", "footprint", "zip_codes"])
def test_a_name_that_only_looks_like_one_is_shown(name):
    assert "acme" in shown({name: "acme"})


def test_a_pair_can_hold_a_password_that_is_a_plain_word():
    assert "swordfish" not in shown({"form": [["password", "swordfish"]]})


@pytest.mark.parametrize("store", [dict, json.dumps])
def test_short_words_and_numbers_that_are_only_within_a_secret_blank_nothing(store):
    credentials = {"user": "acme", "year": 2024, "pin": 4321, "word": "swordfish", "b": "x7y8"}
    arguments = {"credentials": store(credentials)}
    assert "acme" not in shown(arguments)
    masked = error_of(arguments, "OSError: acme 2024 4321 swordfish x7y8")
    assert masked == f"OSError: acme 2024 {MASK} {MASK} {MASK}"


@pytest.mark.parametrize(
    "arguments",
    [
        {"key": "line"},
        {"key": "imports/2024/books2024.csv"},
        {"keys": ["line", "price"]},
        {"sort_key": "price"},
        {"tenant_key": "price", "project_key": "SHOP", "issue_key": "SHOP-1234"},
        {"template_key": "order_confirmation", "message_key": "errors.not_found"},
        {"date_key": "2024-01-15", "metric_key": "orders.per_minute"},
        {"auth_backend": "shop.backends.Email", "first_pass": "price", "pass_rate": 0.5},
        {"apps": ["auth", "shop"], "model": ["auth", "User"]},
        {"text": "pass: 12, fail: 3", "counts": {"pass": 12, "fail": 3}},
        {"url": "https://h:8443?e=a@b.c", "other": "https://shop2024.example?e=a@b.c"},
        {"command": ["docker", "run", "-u", "1000:1000"], "text": "date -u +%H:%M; psql -u ann"},
        {"text": "<token_type>line</token_type><password/>price</a><token>null</token>"},
        {"cacheKey": "product:12345"},
        {"primary_key": 1234},
        {"token_type": "line", "max_tokens": 1234, "tokenizer": "bert", "secretary": "Ann"},
        {"url": "https://example.com/?key=line&sort_key=price&token=&page=2"},
        {"url": "https://example.com:8000/@ann"},
        {"text": "shop.InvalidToken: 401 Unauthorized"},
        {"command": ["sort", "--key", "price"]},
        {"text": "The bearer token is an invalid token: expired. Basic plan, password=None"},
        {"text": "jwt.InvalidTokenError: Signature has expired\nKeyError: 'price'"},
    ],
    ids=str,
)
def test_what_is_no_secret_is_shown_and_blanks_nothing(arguments):
    assert MASK not in shown(arguments)
    error = "ValueError: no price in line 1234"
    assert error_of(arguments, error) == error


def test_a_secret_that_is_a_word_is_masked_only_in_the_message():
    error = (
        "Traceback (most recent call last):\n"
        '  File "/app/line.py", line 1234, in perform\n'
        "    send(line, password=self.password)\n"
        "OSError: the pipeline refused {0} and {1}"
    )
    masked = error_of({"password": "line", "pin": 1234, "pwd": "last"}, error.format("line", 1234))
    assert masked == error.format(MASK, MASK)


@given(
    secret=st.text(st.characters(codec="utf-8"), min_size=1).map("s3cr3t{}".format),
    before=st.text(),
    after=st.text(),
)
def test_a_known_secret_is_masked_in_any_text(secret, before, after):
    assert secret not in error_of({"password": secret}, before + secret + after)


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        " ",
        "key=",
        "key='",
        "token:",
        "://a:",
        "://a:/",
        "\\",
        "--key ",
        "key=[",
        "Bearer ",
        "a>",
        "<a ",
        "<key>",
        "<key><![CDATA[",
        "://a@",
        "-u ",
        "%3Fkey%3D",
        "password '",
        "key: |\n ",
        "\nkey: a",
    ],
)
@pytest.mark.slow
def test_hostile_text_is_searched_to_its_end(unit):
    """At this length, a search that is quadratic does not finish."""
    hostile = unit * (500_000 // len(unit))
    text = f"{hostile} postgres://ann:{SECRET}@db"
    assert SECRET not in error_of({"text": text, "token": hostile}, f"{SECRET} was refused: {text}")


def test_each_of_many_similar_secrets_is_masked():
    tokens = [f"same-start-for-all-{n:09}" for n in range(50_000)]
    assert error_of({"tokens": tokens}, " ".join(tokens[-3000:])) == " ".join([MASK] * 3000)


def test_ordinary_fields_stay_readable():
    names = ["author", "keywords", "shipping", "passenger", "url"]
    assert MASK not in shown(dict.fromkeys(names, "https://example.com:8000/a?page=2"))


def test_large_arguments_are_cut_and_later_fields_still_shown():
    text = shown({"rows": list(range(100_000)), "text": "x" * 100_000, "last": "seen"})
    assert "99,701 more" in text
    assert "seen" in text
    assert len(text) < 10_000


@pytest.mark.parametrize("stored", [f'{{"password": "{SECRET}"', "[]", '{"a":' * 100_000])
def test_unreadable_arguments_are_not_shown(stored):
    assert "Not shown" in str(Masker("any").fields(stored))


def test_no_page_shows_a_secret_even_where_an_error_repeats_it(visit, operator):
    group = drained(Raise(extra={"token": SECRET}))
    group.failures().update(last_error=f"ValueError: {SECRET!r} was refused")

    for url in (JOBS, url_of(group), url_of(group.failures().get())):
        assert SECRET[:6] not in visit(url).html
    assert f"'{MASK}' was refused" in visit(url_of(group)).text
    assert operator.get(f"{JOBS}?arguments__contains={SECRET}").status_code == 400


def test_the_command_masks_a_failure_s_message(db, capsys):
    group = drained(Raise(message=f"{SECRET} was refused", extra=["a", "--password", SECRET]))
    call_command("jobgroups", "show", str(group.pk))
    assert f"{MASK} was refused" in " ".join(capsys.readouterr().out.split())


def test_an_error_hides_a_url_s_secrets_but_not_source_code():
    error = f"    get(url, token=token)\nHTTPError: 401 for https://example.com/?api_key={SECRET}"
    assert Masker("any").error(error) == error.replace(SECRET, MASK)


def sign_in(user, password, *, remember=False):
    pass


def test_a_task_s_positional_arguments_are_masked_by_their_parameters_names(visit, settings):
    settings.TASKS = {"default": {"BACKEND": "django_jobgroups.backend.JobGroupsBackend"}}
    tasks = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks")
    job = as_job(tasks.task(sign_in), "ann", SECRET).enqueue()
    assert f'"user": "ann", "password": "{MASK}"' in visit(url_of(job)).text
    stored = json.dumps({"args": [], "kwargs": {}, "token": "0123abcd"})
    assert list(Masker(job.name).fields(stored)) == ["args", "kwargs"]


def test_a_sentry_event_keeps_its_own_keys_and_no_secret_in_any_other():
    secrets = Secrets()
    secrets.collect({"password": "value", "token": "Tok3n-1234"})
    event = {"value": "boom", "seen": {"Tok3n-1234": 1}}
    assert sentry._EventWalker(secrets).walk(event) == {"value": "boom", "seen": {MASK: 1}}
