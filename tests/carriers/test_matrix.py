"""Every kind of tenancy, crossed with every place where code runs for a job, on real workers."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.chaos import pgbouncer
from tests.support.manual import blocks
from tests.support.servers import query

AROUND_A_JOB = [
    *("around, before", "before", "on_success", "on_error", "on_failure", "after", "around, after"),
    *(f"job_{step}" for step in ("started", "succeeded", "errored", "failed", "finished")),
    "follow-up",
]
SYNC_PLACES = {
    *AROUND_A_JOB,
    *("arguments", "model argument", "perform", "on_commit", "job_enqueued", "result", "schedule"),
    *("completion job", "cancellation job", "result's model", "after results()", "its own choice"),
    *(f"group_{step}" for step in ("blocked", "unblocked", "completed", "cancelled")),
}
ASYNC_PLACES = {
    f"async {place}"
    for place in [
        *AROUND_A_JOB,
        *("perform", "subtask", "sync_to_async", "sync_to_async, any thread", "to_thread"),
        *("run_in_executor", "hook's job", "hook of a sync job", "hook's to_thread", "receiver"),
        "receiver's to_thread",
    ]
} | {"async_to_sync's to_thread", "asyncio.run's to_thread"}
ONCE = {
    *("on_failure after a crash", "after a failed enqueue_many", "after a refused schedule"),
    *("after drain()", "run()", "after run()"),
}

KINDS = {
    "django-tenants": {"TENANCY": "schemas"},
    "django-multitenant": {"TENANCY": "multitenant"},
    "django-multitenant in threads": {"TENANCY": "multitenant", "THREAD_BOUND": "1"},
    "row-level security": {"TENANCY": "policies"},
    "row-level security behind PgBouncer": {"TENANCY": "policies", "POOLED": "1"},
    "threading.local": {"TENANCY": "local", "THREAD_BOUND": "1"},
    "databases": {"TENANCY": "databases"},
    "django-pghistory": {"TENANCY": "history"},
}


@pytest.fixture(params=KINDS)
def site(project, request):
    shutil.copytree(Path(__file__).with_name("site"), project.folder, dirs_exist_ok=True)
    env = project.env = {**project.env, **KINDS[request.param]}
    with ExitStack() as stack:
        for name in ("acme", "globex"):
            drop = f'DROP DATABASE IF EXISTS "{env["PGDATABASE"]}_{name}" WITH (FORCE)'
            stack.callback(query, drop)
        if env["TENANCY"] == "policies":
            _follow_the_recipe(project, stack)
        project.run("python manage.py makemigrations customers shop; python manage.py migrate")
        if "POOLED" in env:
            _put_pgbouncer_before(project, stack)
        yield project


def _follow_the_recipe(project, stack):
    (_, policy), (_, recipe), *_ = blocks("docs/row-level-security.md", "Row-level security")
    (project.folder / "policy.sql").write_text(policy)
    (project.folder / "recipe.py").write_text(recipe)
    role = f"{project.env['PGDATABASE']}_{project.folder.name}"[-60:]
    query(f"CREATE ROLE \"{role}\" LOGIN PASSWORD 'owner'")
    query(f'ALTER DATABASE "{project.env["PGDATABASE"]}" OWNER TO "{role}"')
    project.env |= {"PGUSER": role, "PGPASSWORD": "owner"}


def _put_pgbouncer_before(project, stack):
    if not pgbouncer.PROGRAM:
        pytest.skip("PgBouncer is not installed.")
    names = {
        name: project.env[f"PG{name.upper()}"] for name in ("host", "port", "user", "password")
    }
    with psycopg.connect(dbname=project.env["PGDATABASE"], **names) as direct:
        pooler = stack.enter_context(pgbouncer.before(direct.info, options="pool_size=6"))
    project.env |= {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(pooler.port),
        "PGPASSWORD": pooler.password,
    }


def steps(site, *names):
    """Run functions of the scenario, and return what the last has printed."""
    calls = "; ".join(f"scenario.{name}()" for name in names)
    site.run(f"python -W ignore manage.py shell -v 0 -c 'import scenario; {calls}' > printed")
    return json.loads((site.folder / "printed").read_text().rpartition("printed: ")[2] or "null")


def take_notes(site):
    path = site.folder / "seen.jsonl"
    notes = [json.loads(line) for line in path.read_text().splitlines()]
    path.unlink()
    assert [note for note in notes if note[2] != [note[1]]] == []
    return {(place, owner) for place, owner, _ in notes}


@pytest.mark.timeout(300)
def test_all_code_runs_as_its_tenant_or_not_at_all(site):
    runs_async = "THREAD_BOUND" not in site.env
    worker = "python manage.py jobworker --burst --threads 2 --async-jobs 20"

    namespaces = ("1", "2") if site.env["TENANCY"] == "multitenant" else ("acme", "globex")
    assert steps(site, "set_up", "enqueue") == [[f"{name}/report"] for name in namespaces]
    site.run(worker)
    log = site.output
    steps(site, "crash")
    site.run(worker)
    steps(site, "go_wrong", "read_results")

    places = SYNC_PLACES | (ASYNC_PLACES if runs_async else set())
    expected = {(place, owner) for place in places for owner in ("acme", "globex")}
    expected |= {("no tenant", "nobody")}
    on_worker = take_notes(site)
    steps(site, "run_in_a_test")
    in_a_test = take_notes(site)
    assert on_worker | in_a_test == expected | {(place, "acme") for place in ONCE}, log
    assert expected <= on_worker
    assert ("on_commit", "globex") in in_a_test
    assert (("async to_thread", "globex") in in_a_test) == runs_async
    assert ("keeps its value in the thread" in log) != runs_async

    site.run(f"KEEP_DAYS=0 {worker}")
    kept = ["async failure"] * runs_async + ["before a snooze", "charged", "failure", "own"]
    errors = ["PermanentError"] * (not runs_async) + ["ValueError", "WorkerCrashed"]
    left = steps(site, "print_what_is_left")
    assert left == {"groups": 0, "acme": kept, "globex": kept, "errors": errors}, site.output


@pytest.mark.parametrize("site", ["django-multitenant"], indirect=True)
def test_another_tenants_instance_is_refused_as_an_argument(site):
    accepted = ["accepted"] * 3
    answers = steps(site, "set_up", "pass_anothers_product")
    assert answers == {"acme": [1, 1, 1], "globex": accepted, "nobody": accepted}
