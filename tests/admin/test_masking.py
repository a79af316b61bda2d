import json
from importlib import import_module

import django
import pytest

from django_jobgroups.backend import as_job
from django_jobgroups.monitoring.masking import MASK, Masker
from tests.admin.pages import JOBS, url_of
from tests.admin.scenes import Raise, drained

SECRET = "hunter2-s3cr3t"


def shown(arguments):
    return str(Masker("any").fields(json.dumps(arguments)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": SECRET},
        {"API_KEY": SECRET},
        {"accessToken": SECRET},
        {"stripeKey": SECRET},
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
