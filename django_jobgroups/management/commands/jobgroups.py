"""``manage.py jobgroups``: its subcommands and their options."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from django import db
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from rich.console import Console, RenderableType

from django_jobgroups import compat, stats
from django_jobgroups.db import database, encoding
from django_jobgroups.groups.searching import search_groups
from django_jobgroups.management.commands.jobworker import positive, seconds
from django_jobgroups.management.terminal import groups, history, limits, text, watch
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import orders
from django_jobgroups.reports.members import failures_by_kind
from django_jobgroups.reports.relatives import pipeline_of
from django_jobgroups.reports.status import Status, having_status, snapshots
from django_jobgroups.utils.formatting import is_id

# Outside a terminal, no row is wrapped.
UNLIMITED_WIDTH = 10_000


class Command(BaseCommand):
    help = "Shows and steers job groups, queues and keys."
    # A project's warnings would be repeated at every poll of stats.
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        commands = parser.add_subparsers(dest="command", required=True)

        def subcommand(name: str, help: str) -> ArgumentParser:
            subparser = commands.add_parser(name, help=help, description=help)
            # Django's own options work after the subcommand too.
            for option in ("--settings", "--pythonpath"):
                subparser.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            for option in ("--traceback", "--no-color", "--force-color"):
                subparser.add_argument(option, action="store_true", default=SUPPRESS, help=SUPPRESS)
            return subparser

        def command(name: str, help: str, *, ids: int | str = 0, json: bool = False) -> Any:
            add = subcommand(name, help).add_argument
            if ids:
                add("ids", nargs=ids, metavar="ID")
            if json:
                add("--json", action="store_true", help="Print JSON.")
            return add

        add = command("list", "List root groups, newest first.", json=True)
        add("--state", choices=Status.values, help="Active includes blocked, waiting and held.")
        add("--key", help="Only groups with exactly this key.")
        add("--search", metavar="TEXT", help="Only groups with this in their name or key.")
        add("--parent", metavar="ID", help="Only this group's children.")
        add("--all", action="store_true", help="Nested groups too, as with --key and --search.")
        add("--before", type=positive, metavar="ID", help="Only groups older than this one.")
        add("--limit", type=positive, default=50, metavar="N", help="Default: %(default)s.")

        command("show", "Say why a group is not finished; show its failures.", ids=1, json=True)

        add = command(
            "watch",
            "Follow groups. Exit 0 when all have completed, 3 on a cancel, 4 on a hold.",
            ids="+",
            json=True,
        )
        add("--timeout", type=seconds, metavar="SECONDS", help="Give up and exit 5 after this.")

        command("block", "Start no more of the groups' jobs.", ids="+")
        command("unblock", "Let the groups' jobs start.", ids="+")

        add = command("cancel", "Discard the groups' waiting jobs, without asking.", ids="+")
        add("--reason", default="By manage.py jobgroups.")
        add("--interrupt", action="store_true", help="Stop the running jobs too.")

        command("cancel-job", "Discard waiting jobs and stop running ones.", ids="+")

        add = command("retry", "Retry the groups' failed jobs.", ids="+")
        add("--error-type", metavar="TYPE", help="Only this one, as `show` names it.")

        history.add_options(command("history", "List attempts, newest first.", json=True))

        add = command("stats", "Count each queue's jobs and list the live workers.", json=True)
        add("--exact", action="store_true", help="Never estimate, however long it takes.")

        add = command("limits", "List pauses, overrides and the busiest keys.", json=True)
        add("--key", default="", help="Count this key, exactly, for the busiest.")
        limits.add_orders(subcommand)

    def handle(self, command: str, **options: Any) -> None:
        is_terminal = self.stdout.isatty() or options["force_color"]
        self.console = Console(
            file=compat.stream_behind(self.stdout),
            force_terminal=is_terminal,
            no_color=options["no_color"] or None,
            width=None if is_terminal else UNLIMITED_WIDTH,
        )
        try:
            alias = database.connection().alias
            if command in limits.ORDERS:
                self._write_line(limits.give_order(command, options))
            else:
                getattr(self, f"handle_{command.replace('-', '_')}")(**options)
        except ImproperlyConfigured as error:
            raise CommandError(error) from error
        except db.OperationalError as error:
            cause = str(error).partition("\n")[0]
            raise CommandError(f"Cannot use the database {alias!r}: {cause}") from error
        except db.ProgrammingError as error:
            if JobGroup._meta.db_table in db.connections[alias].introspection.table_names():
                raise
            raise CommandError(
                f"No tables yet. Run `manage.py migrate --database {alias}`."
            ) from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=130) from None

    def handle_list(self, limit: int, json: bool, **options: Any) -> None:
        matching = JobGroup.objects.order_by("-pk")
        if options["parent"]:
            matching = matching.filter(parent=find_groups([options["parent"]])[0])
        elif not (options["all"] or options["search"] or options["key"] is not None):
            matching = matching.filter(parent=None)
        if options["before"]:
            matching = matching.filter(pk__lt=options["before"])
        if options["state"] == JobGroup.State.ACTIVE:  # For scripts, as the model has it.
            matching = matching.filter(state=options["state"])
        elif options["state"]:
            matching = matching.filter(having_status(options["state"]))
        if options["key"] is not None:
            matching = matching.filter(key=encoding.escaped(options["key"]))
        matching = search_groups(matching, options["search"] or "")
        found = snapshots(matching[: limit + 1])
        if json:
            self._print_json([groups.summary(snapshot) for snapshot in found[:limit]])
        else:
            self._print([groups.groups_table(found[:limit]) if found else "No groups."])
        if len(found) > limit:
            self.stderr.write(
                f"There are older groups too: add --before {found[limit - 1].group.pk}.", str
            )

    def handle_show(self, ids: list[str], json: bool, **options: Any) -> None:
        [group] = find_groups(ids)
        stages = [step.snapshot for step in pipeline_of(group).steps]
        snapshot = next((stage for stage in stages if stage.group == group), None)
        if snapshot is None:
            raise unknown(group.pk)
        failures = failures_by_kind(group)
        if json:
            self._print_json(groups.details(snapshot, failures))
        else:
            self._print(groups.group_page(snapshot, stages, failures))

    def handle_watch(
        self, ids: list[str], timeout: float | None, json: bool, **options: Any
    ) -> None:
        group_ids = {group.pk for group in find_groups(ids)}
        if self.console.is_terminal and not json:
            with watch.live_bars(self.console) as show:
                watch.watch(group_ids, timeout, show)
        else:
            watch.watch(group_ids, timeout, watch.log_lines(self._write_line, json))

    def handle_block(self, ids: list[str], **options: Any) -> None:
        self._apply(ids, orders.block)

    def handle_unblock(self, ids: list[str], **options: Any) -> None:
        self._apply(ids, orders.unblock)

    def handle_cancel(self, ids: list[str], reason: str, **options: Any) -> None:
        self._apply(ids, partial(orders.cancel, reason=reason, interrupt=options["interrupt"]))

    def handle_cancel_job(self, ids: list[str], **options: Any) -> None:
        jobs = JobRecord.objects.only("name").in_bulk([int(pk) for pk in ids if is_id(pk)])
        for given in ids:
            if not is_id(given) or int(given) not in jobs:
                raise CommandError(f"No job has the id {text.printable(given)}.")
        for job in jobs.values():
            result = orders.cancel_jobs(JobRecord.objects.filter(pk=job.pk))
            self._write_line(text.printable(result.message))

    def handle_retry(self, ids: list[str], error_type: str | None, **options: Any) -> None:
        self._apply(ids, partial(orders.retry_failed, error_type=error_type))

    def handle_history(self, json: bool, **options: Any) -> None:
        found = history.find(options)
        if json:
            self._print_json(history.as_document(found))
        else:
            self._print(history.as_text(found, with_tracebacks=bool(options["job_id"])))
        if found.next_before:
            self.stderr.write(
                f"There are older attempts too: add --before {found.next_before}.", str
            )

    def handle_stats(self, exact: bool, json: bool, **options: Any) -> None:
        current = stats(exact=exact)
        if json:
            self._print_json(current)
        else:
            self._print([*limits.pause_warnings(), *text.queues_and_workers(current)])

    def handle_limits(self, key: str, json: bool, **options: Any) -> None:
        if json:
            self._print_json(limits.as_document(key))
        else:
            self._print(limits.as_text(key))

    def _apply(self, ids: list[str], order: Callable[[JobGroup], orders.ActionResult]) -> None:
        for group in find_groups(ids):
            self._write_line(text.printable(order(group).message))

    def _print(self, parts: Iterable[RenderableType]) -> None:
        for number, part in enumerate(parts):
            if number:
                self.console.line()
            self.console.print(part)

    def _print_json(self, document: object) -> None:
        self._write_line(text.encode(document))

    def _write_line(self, line: str) -> None:
        self.stdout.write(line)
        self.stdout.flush()


def find_groups(ids: list[str]) -> list[JobGroup]:
    """All of the groups or an error, so that a mistyped id changes nothing."""
    found = JobGroup.objects.in_bulk([int(given) for given in ids if is_id(given)])
    for given in ids:
        if not is_id(given) or int(given) not in found:
            raise unknown(given)
    return [found[pk] for pk in dict.fromkeys(map(int, ids))]


def unknown(given: object) -> CommandError:
    message = f"No group has the id {text.printable(given)}."
    for job in JobRecord.objects.filter(pk=str(given)).only("group") if is_id(str(given)) else ():
        message += f" A job has: see `history --job {job.pk}`"
        message += f", or its group, {job.group_id}." if job.group_id else "."
    return CommandError(message)
