"""What is wrong with a stored schedule, field by field and in plain words."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import UTC
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.translation import gettext as _

from django_jobgroups.carriers import carrying
from django_jobgroups.conf import conf
from django_jobgroups.db import encoding, errors
from django_jobgroups.db.transactions import SavepointGuard
from django_jobgroups.exceptions import PermanentError
from django_jobgroups.schedule.cron import Cron
from django_jobgroups.schedule.entries import (
    Entry,
    Interval,
    job_class_named,
    masker_for,
    zone_named,
)
from django_jobgroups.utils import validation

if TYPE_CHECKING:
    from django_jobgroups.schedule.models import Schedule

# The end of a decoder's message.
AT_PATH = re.compile(r"(?:.*cannot be loaded: )?(.*) - at `\$\.(.+)`", re.DOTALL)
WRONG_TYPE = re.compile(r"Expected `(.+?)`, got `(.+?)`")

Checks = Iterator[tuple[str, Callable[[], object]]]


def problems_of(schedule: "Schedule", unknown: Collection[str]) -> dict[str, str]:
    """A message for each wrong field. Nothing is concluded from those that are ``unknown``."""
    problems: dict[str, str] = {}

    def is_sound(field: str) -> bool:
        return field not in problems and field not in unknown

    for field, check in _checks(schedule, is_sound):
        try:
            if is_sound(field):
                check()
        except (TypeError, ValueError, PermanentError) as error:
            problems[field] = str(error)
    if not problems and not unknown:  # Whatever else code can put into a field.
        try:
            schedule.entry()
        except (TypeError, ValueError) as error:
            problems[NON_FIELD_ERRORS] = str(error)
    return problems


def _checks(schedule: "Schedule", is_sound: Callable[[str], bool]) -> Checks:
    for field in ("name", "job", "cron", "timezone", "queue"):
        yield field, partial(encoding.check, f"The {field}", str(getattr(schedule, field)))
    yield "name", partial(_check_name, schedule.name)
    yield "job", partial(validation.check_label, "The job", schedule.job)
    yield "job", partial(job_class_named, schedule.job)
    yield "arguments", partial(_make_plain, schedule)
    optional: dict[str, Callable[[Any], object]] = {
        "cron": lambda expression: Cron(str(expression), UTC),
        "every": Interval,
        "timezone": zone_named,
        "queue": partial(validation.check_queue, "The queue"),
        "priority": partial(validation.check_priority, "The priority"),
        "expires_after": partial(validation.check_period, "The time to expire"),
    }
    for field, check in optional.items():
        if (value := getattr(schedule, field)) not in (None, ""):
            yield field, partial(check, value)
    if is_sound("cron") and is_sound("every"):
        yield "every" if schedule.cron else "cron", partial(_check_one_rule, schedule)
    if schedule._state.adding:
        yield NON_FIELD_ERRORS, carrying.capture  # A carrier may be required.
    if is_sound("job") and is_sound(NON_FIELD_ERRORS):
        yield "arguments", partial(_check_arguments, schedule)


def _check_name(name: str) -> None:
    validation.check_label("The name", name)
    if name in conf().schedule:
        raise ValueError(_("An entry in the settings has this name."))


def _check_one_rule(schedule: "Schedule") -> None:
    if bool(schedule.cron) == (schedule.every is not None):
        both = _("Give either cron or every, not both.")
        raise ValueError(both if schedule.cron else _("Give either cron or every."))


def _make_plain(schedule: "Schedule") -> None:
    """A UUID, a date or a decimal becomes text."""
    text = ""
    with suppress(TypeError, ValueError):
        plain = msgspec.to_builtins({} if schedule.arguments is None else schedule.arguments)
        text = json.dumps(plain, ensure_ascii=False, allow_nan=False).encode().decode()
    if not text or r"\u0000" in text.replace(r"\\", ""):
        raise ValueError(_("Give plain JSON with no NUL, and a model instance as its primary key."))
    if not isinstance(plain, dict):
        raise TypeError(_('Give the arguments by name, as in {"feed": 12}.'))
    # The server resolves the escapes in jsonb, and under SQL_ASCII it knows only ASCII's.
    if not text.isascii() and (
        encoding.escaped(text) != text or encoding.of_server() == "SQL_ASCII"
    ):
        message = _("These hold a character that the database's encoding, %s, does not have.")
        raise ValueError(message % encoding.of_server())
    schedule.arguments = plain


def _check_arguments(schedule: "Schedule") -> None:
    setting = {"job": schedule.job, "arguments": schedule.arguments, "cron": "@daily"}
    metadata = None if schedule._state.adding else schedule.metadata
    try:
        with SavepointGuard():
            Entry("any", setting, is_stored=True, metadata=metadata).check()
    except Exception as error:  # Loading runs the project's code, and queries its tables.
        if errors.is_connection_error(error):
            raise
        masker = masker_for(schedule.job, schedule.arguments, metadata or "")
        raise ValueError(masker.error(_explained(error, schedule))) from None


def _explained(error: Exception, schedule: "Schedule") -> str:
    if isinstance(error, TypeError | ValueError | PermanentError):
        return " ".join([*_wrong_names(schedule), *_wrong_value(str(error))]) or str(error)
    cause = f"{type(error).__name__}: {errors.summary_of(error)}"
    return _("The arguments could not be loaded. %s") % cause


def _wrong_names(schedule: "Schedule") -> Iterator[str]:
    parameters, given = job_class_named(schedule.job)._parameters(), schedule.arguments
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in given:
            yield _("The argument “%s” is missing.") % parameter.name
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        for name in sorted(given.keys() - {each.name for each in named}):
            yield _("The job has no argument “%s”.") % name


def _wrong_value(error: str) -> Iterator[str]:
    if not (located := AT_PATH.fullmatch(error)):
        return
    words = {"name": located[2], "cause": located[1].replace("`", "")}
    if types := WRONG_TYPE.fullmatch(located[1]):
        words |= {"wanted": _in_words(types[1]), "given": _in_words(types[2])}
        yield _("The argument “%(name)s” must be %(wanted)s, not %(given)s.") % words
    else:
        yield _("The argument “%(name)s” is not valid: %(cause)s.") % words


def _in_words(types: str) -> str:
    names = {
        "str": _("text in quotes"),
        "int": _("a whole number"),
        "float": _("a number"),
        "bool": _("true or false"),
        "array": _("a list"),
        "object": _("an object in braces"),
    }
    return _(" or ").join(names.get(name, name) for name in types.split(" | "))
