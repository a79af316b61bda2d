import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from django_jobgroups.models import JobGroup
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker
from tests.support.processes import database_settings
from tests.testapp.jobs import Gate, open_gate

pytestmark = pytest.mark.django_db(transaction=True)


def run(*args, out=None):
    out = out or StringIO()
    call_command("jobgroups", *args, stdout=out, stderr=StringIO())
    return out.getvalue()


def words(*args):
    return " ".join(run(*args).split())


def failure_of(*args, out=None):
    with pytest.raises(CommandError) as caught:
        run(*args, out=out)
    return caught.value.returncode, str(caught.value)


def test_list():
    assert run("list") == "No groups.\n"
    held = drained(Raise(), *noops(2), name="Prices", key="tenant-a")
    blocked = group_of(*noops(4), name="Links", blocked=True)

    assert words("list").endswith(
        f"{blocked.pk} Links blocked 0 0 0 4 {held.pk} Prices held by failures 2 1 0 0"
    )
    for options, expected in {
        ("--state", "held"): held,
        ("--key", "tenant-a"): held,
        ("--search", "LINK"): blocked,
        ("--limit", "1"): blocked,
    }.items():
        assert [group["id"] for group in json.loads(run("list", "--json", *options))] == [
            expected.pk
        ]


def test_show():
    earlier = drained(name="Categories")
    group = drained(Raise(message="no price"), *noops(3), after=[earlier])

    text = words("show", group.pk)
    document = json.loads(run("show", group.pk, "--json"))

    assert "Not finished: 1 failed job holds it." in text
    assert "Categories completed" in text
    assert "builtins.ValueError no price 1" in text
    assert (document["state"], document["status"]) == ("active", "held")
    assert document["progress"]["succeeded"] == 3
    assert document["earlier_stages"] == [earlier.pk]
    assert [(kind["message"], kind["jobs"]) for kind in document["failures"]] == [("no price", 1)]


def test_block_and_unblock():
    group = drained(Raise())
    assert run("block", group.pk) == f"Blocked “Products #{group.pk}”.\n"
    assert JobGroup.objects.get().blocked
    assert run("unblock", group.pk) == f"Unblocked “Products #{group.pk}”.\n"
    assert not JobGroup.objects.get().blocked


def test_retry_one_kind_of_failure_or_all():
    group = drained(Raise(), Raise(lookup=True))
    run("retry", group.pk, "--error-type", "builtins.KeyError")
    assert group.failures().get().error_type == "builtins.ValueError"
    assert run("retry", group.pk) == f"Retried 1 failed job of “Products #{group.pk}”.\n"


def test_cancel():
    group = drained(Raise())
    run("cancel", group.pk, "--reason", "Wrong file")

    assert JobGroup.objects.values_list("state", "cancel_reason").get() == (
        "cancelled",
        "Wrong file",
    )
    assert (
        run("block", group.pk) == f"“Products #{group.pk}” has already ended: it was cancelled.\n"
    )


def test_a_failed_job_is_not_cancelled_and_not_said_to_be_gone():
    job = drained(Raise()).failures().get()
    assert "no such job is waiting or running" in run("cancel-job", job.pk)


def test_an_unknown_id_is_named_and_nothing_is_changed():
    group = group_of(*noops(1))
    for unknown in (group.pk + 1, "Products", "9" * 30):
        refusal = (1, f"No group has the id {unknown}.")
        assert failure_of("show", unknown) == refusal
        for command in ("watch", "block", "unblock", "cancel", "retry"):
            assert failure_of(command, group.pk, unknown) == refusal
    assert JobGroup.objects.filter(state="active", blocked=False).exists()


def test_errors_are_one_line_in_a_real_process(manage, tmp_path):
    unreachable = {"DATABASES": {"default": database_settings(HOST=str(tmp_path))}}
    unknown = manage("jobgroups", "show", 404, "--settings", "tests.settings")
    down = manage("jobgroups", "stats", settings=unreachable)

    assert (unknown.wait(), unknown.output) == (1, "CommandError: No group has the id 404.\n")
    assert down.wait() == 1
    [line] = down.output.splitlines()
    assert "Cannot use the database 'default'" in line


def test_missing_tables_are_named():
    with connection.cursor() as cursor:
        cursor.execute("SET search_path = nowhere")
    try:
        assert "manage.py migrate" in failure_of("list")[1]
        assert "manage.py migrate" in failure_of("stats")[1]
    finally:
        connection.close()


def test_stats():
    group_of(*noops(2), queue="mail")
    register_worker("imports")

    assert "mail 2 0 0 0 0" in words("stats")
    assert "The queue mail has work, and no live worker serves it." in words("stats")
    document = json.loads(run("stats", "--json"))
    assert document["queues"]["mail"]["runnable"] == 2
    assert document["workers"][0]["queues"] == ["imports"]


def test_names_cannot_drive_the_terminal():
    name = "[red]\x1b]0;title\x07\x9b\n:smile:"
    group = drained(Raise(message=name), name=name, key=name)
    register_worker(host=name)
    watched = StringIO()
    outputs = [failure_of("watch", group.pk, out=watched)[1], watched.getvalue()]
    outputs += [run("list"), run("show", group.pk), run("stats"), run("block", group.pk)]

    for output in outputs:
        assert r"[red]\x1b]0;title\x07\x9b\n:smile:" in output
        assert not set("\x1b\x07\x9b").intersection(output)
    assert run("list", "--json").isascii()
    assert json.loads(run("list", "--json"))[0]["name"] == name


def test_watch_follows_a_pipeline_and_exits_0(manage, jobworker):
    first = group_of(Gate(), *noops(3), name="First")
    second = group_of(*noops(2), name="Second", after=[first])
    jobworker()
    watcher = manage("jobgroups", "watch", second.pk)
    watcher.wait_for_output("it waits for First")

    open_gate()

    assert watcher.wait() == 0
    assert watcher.output.endswith(f"100% Second (id {second.pk}). Completed.\n")


def test_watch_exits_with_a_status_for_each_other_end():
    held = drained(Raise(), name="Held")
    behind_held = group_of(after=[held])
    blocked, cancelled = group_of(blocked=True), group_of(blocked=True)
    cancelled.cancel("Wrong file")

    on_hold = (4, f"Held (id {held.pk}). Not finished: 1 failed job holds it.")
    assert failure_of("watch", held.pk) == failure_of("watch", behind_held.pk) == on_hold
    assert failure_of("watch", blocked.pk, cancelled.pk)[0] == 3
    assert failure_of("watch", blocked.pk, "--timeout", "0")[0] == 5


def test_watch_draws_bars_on_a_terminal_and_writes_json_lines():
    group = drained(*noops(3), Raise(), failure_policy="continue")
    drawn = run("watch", group.pk, "--force-color")
    assert (drawn.count("█") / drawn.count("▓"), "100%" in drawn) == (3, True)
    assert json.loads(run("watch", group.pk, "--json"))["status"] == "completed"
