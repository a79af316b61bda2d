"""The subcommands of ``jobgroups`` that pause and limit."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import psutil
from django.core.management.base import CommandError
from rich.console import RenderableType

from django_jobgroups.limits.limit import Scope
from django_jobgroups.limits.masking import masked_keys
from django_jobgroups.management.commands.jobworker import positive, seconds
from django_jobgroups.management.terminal.text import plain, printable, table
from django_jobgroups.models import JobRecord, Override
from django_jobgroups.reports import limits, orders
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.reports.limits import describe_numbers
from django_jobgroups.reports.orders import ActionResult
from django_jobgroups.utils import formatting
from django_jobgroups.utils.logs import logger

ORDERS = ("pause", "resume", "set-limit", "clear-limit")
CONTROL_FIELDS = ("scope", "target", "reason", "set_by", "set_at")


def add_orders(subcommand: Callable[[str, str], ArgumentParser]) -> None:
    def order(name: str, help: str, *scopes: Scope) -> Any:
        parser = subcommand(name, help)
        choice = parser.add_mutually_exclusive_group(required=True)
        for scope in (Scope.QUEUE, Scope.KEY, *scopes):
            choice.add_argument(f"--{scope}", metavar="NAME")
        parser.add_argument("--reason", default="", metavar="TEXT")
        return parser.add_argument

    add = order("pause", "Start no more jobs of a queue, key or class.", Scope.JOB)
    add("--seconds", type=seconds, metavar="N", help="Default: until it is resumed.")
    order("resume", "End a pause.", Scope.JOB)
    add = order("set-limit", "Override a key's or a queue's limit.")
    add("--concurrency", type=positive, metavar="N")
    add("--rate", help="Such as 10/s, 100/m, 5/h or 1000/d.")
    order("clear-limit", "Go back to the limit in the code or the settings.")


def give_order(command: str, options: dict[str, Any]) -> str:
    [scope] = [scope for scope in Scope if options.get(scope) is not None]
    by = f"{psutil.Process().username()} (manage.py)"
    try:
        result = _act(command, scope, options[scope], by, options)
    except ValueError as error:
        raise CommandError(printable(error)) from None
    if result.changed:
        logger.info("%s", printable(f"{result.message} By {by}. {options['reason']}".strip()))
    return printable(result.message)


def _act(command: str, scope: str, target: str, by: str, options: dict[str, Any]) -> ActionResult:
    reason = options["reason"]
    match command:
        case "pause":
            span = options["seconds"]
            # Too long a pause is refused by name, and one that timedelta cannot hold is too long.
            duration = None if span is None else timedelta(seconds=min(span, 10**12))
            return orders.pause(scope, target, duration, reason, by)
        case "set-limit":
            numbers = options["concurrency"], options["rate"]
            return orders.set_limit(scope, target, *numbers, reason, by)
        case "resume":
            return orders.resume(scope, target)
    return orders.clear_limit(scope, target)


def as_document(key: str) -> dict[str, Any]:
    keys = limits.busiest_keys(key)
    names = masked_keys({load.key: load.example_id for load in keys.loads})
    return {
        "pauses": _as_dicts(limits.pauses(), "until"),
        "overrides": _as_dicts(Override.objects.order_by("pk"), "concurrency", "rate"),
        "keys": [{**load._asdict(), "key": names[load.key]} for load in keys.loads],
        "keys_are_estimated": keys.are_estimated,
    }


def _as_dicts(controls: Any, *fields: str) -> list[dict[str, Any]]:
    names = limits.shown_names(controls)
    rows = controls.values(*CONTROL_FIELDS, *fields)
    return [{**row, "target": names.get(row["target"], row["target"])} for row in rows]


def pause_warnings(*, with_snoozes: bool = False) -> list[RenderableType]:
    pauses = limits.pauses() if with_snoozes else limits.pauses().exclude(scope=Scope.SNOOZE)
    return [plain(f"{sentence}.", "yellow") for _, sentence in limits.described(pauses)]


def as_text(key: str) -> Iterator[RenderableType]:
    keys = limits.busiest_keys(key)
    yield from pause_warnings(with_snoozes=True) or [plain("Nothing is paused.")]
    names = limits.shown_names(stored := Override.objects.order_by("pk"))
    names |= masked_keys({load.key: load.example_id for load in keys.loads})
    overrides = [
        [o.scope, names[o.target], describe_numbers(o.concurrency, o.rate), o.set_by, o.reason]
        for o in stored
    ]
    if overrides:
        yield table(["override", "name", "limit", "by", "reason"], [], overrides)
    states = JobStates().of(JobRecord.objects.filter(pk__in=[x.holder_id or 0 for x in keys.loads]))
    loads = [
        [
            names[load.key],
            f"{load.holder_name} #{pk}, {states[pk].label}"
            if (pk := load.holder_id or 0) in states
            else "",
            formatting.number(load.running),
            "~" * keys.are_estimated + formatting.number(load.waiting),
            formatting.duration(load.oldest_wait) if load.oldest_wait else "",
        ]
        for load in keys.loads
    ]
    if loads:
        yield table(["key", "waits for"], ["running", "waiting", "oldest"], loads)
