"""Noting, in a file, which tenant's data some code reaches."""

import json
from pathlib import Path

import tenancy
from django.utils import translation

LANGUAGES = {"acme": "de", "globex": "fr"}


def note(place, owner, seen):
    line = json.dumps([place, owner, sorted(set(seen))])
    with Path("seen.jsonl").open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def by_language():
    """The locale carrier runs beside the tenant's, and each tenant has a language of its own."""
    names = {language: name for name, language in LANGUAGES.items()}
    return names.get(translation.get_language(), "no language")


def seen():
    return [*tenancy.own_rows(), *tenancy.signs(), by_language()]


def look(place, owner):
    note(place, owner, seen())


async def look_on_loop(place, owner):
    rows = [name async for name in tenancy.own_rows()]
    note(place, owner, [*rows, *tenancy.signs_on_loop(), by_language()])


def write(name, owner):
    tenancy.products().create(name=name, **tenancy.columns_of(owner))
