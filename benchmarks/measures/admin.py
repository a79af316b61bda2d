"""Whether the admin's pages and `stats()` stay quick on large tables."""

import statistics
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial

from django.db import connection
from django.test import Client
from django.urls import URLResolver, path

from benchmarks.measure import Figure, Readings, at_most, measure
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups import stats, status
from django_jobgroups.models import JobGroup, JobRecord

GROUPS = "/admin/django_jobgroups/jobgroup/"
JOBS = "/admin/django_jobgroups/jobrecord/"
HISTORY = "/admin/django_jobgroups/jobattempt/"
LIMITS = "/admin/django_jobgroups/pause/"
FIGURES = [
    "group list",
    "group page",
    "job list",
    "job page",
    "confirmation",
    "overview",
    "history",
    "limits",
    "stats()",
]
LOOKS = 3

# Groups 1 to 4 are large: runnable, held by its failures, blocked, and completed with failures.
# The others form pipelines of four stages.
LOAD_GROUPS = """
    INSERT INTO jobgroups_group (
        name, key, state, blocked, waiting, queueing_complete, failure_policy, cancel_reason,
        finished_at
    )
    SELECT 'Import ' || n, 'import-' || n, CASE WHEN n = 4 THEN 'completed' ELSE 'active' END,
           n = 3, n > 4 AND n %% 4 <> 1, true, CASE WHEN n = 4 THEN 'continue' ELSE 'hold' END, '',
           CASE WHEN n = 4 THEN now() END
    FROM generate_series(1, %(groups)s) AS n
"""
LOAD_STAGES = """
    INSERT INTO jobgroups_stage (earlier_id, later_id)
    SELECT id - 1, id FROM jobgroups_group WHERE waiting
"""
LOAD_JOBS = """
    INSERT INTO jobgroups_job (
        name, queue, priority, group_id, state, arguments, metadata, run_after, error_type,
        last_error, limit_key, limit_concurrency
    )
    SELECT %(name)s, %(queue)s, 0, {group}, {state}, json_build_object('number', n), '',
           now() + interval '1 day' * ({state} = 'scheduled')::integer,
           CASE WHEN {state} = 'failed' THEN 'builtins.Error' || n %% 3 ELSE '' END,
           CASE WHEN {state} = 'failed' THEN repeat('a traceback ', 80) ELSE '' END,
           CASE WHEN %(name)s = 'Sync' THEN 'tenant:' || n %% 500 END,
           CASE WHEN %(name)s = 'Sync' THEN 5 END
    FROM generate_series(1, %(jobs)s) AS n
"""
LOAD_LEDGER = """
    INSERT INTO jobgroups_ledger (group_id, settled, added, failed)
    SELECT group_id, true, count(*), count(*) FILTER (WHERE state = 'failed')
    FROM jobgroups_job WHERE group_id IS NOT NULL GROUP BY group_id
"""

# A week of attempts of 50 classes, and a month of their metrics.
LOAD_HISTORY = """
    INSERT INTO jobgroups_attempt (
        job_id, group_id, enqueued_at, due_at, started_at, finished_at, attempt, name, queue,
        outcome, worker, error_type, traceback, arguments
    )
    SELECT n, CASE WHEN n %% 2 = 0 THEN 1 ELSE n / 100 END, at, at, at, at, 1,
           CASE WHEN n < 10 THEN 'Rare' ELSE 'Job' || n %% 50 END, 'default',
           CASE WHEN failed THEN 'failed' ELSE 'succeeded' END, 'host:1',
           CASE WHEN failed THEN 'builtins.Error' || n %% 3 ELSE '' END,
           CASE WHEN failed THEN repeat('a traceback ', 80) ELSE '' END,
           json_build_object('order', 'A' || n, 'url', 'https://example.com/hooks/' || md5(n::text))
    FROM generate_series(1, %(jobs)s) AS n,
         LATERAL (SELECT now() - (%(jobs)s - n) * interval '0.6 s', n %% 50 = 0) AS own (at, failed)
"""
LOAD_METRICS = """
    INSERT INTO jobgroups_metric (span, start, name, queue, figures)
    SELECT span, date_bin(span * interval '1 s', now(), 'epoch') - step * span * interval '1 s',
           'Job' || class, 'default', '{"succeeded": 150, "errored": 3}' || (
               SELECT jsonb_object_agg(time || bucket, 10)
               FROM unnest('{"run ", "wait "}'::text[]) AS time, generate_series(30, 44) AS bucket
           )
    FROM (VALUES (60, 2000), (1800, 1440), (43200, 60)) AS spans (span, steps),
         generate_series(0, steps) AS step, generate_series(0, 49) AS class
"""

SETTINGS = {
    "ALLOWED_HOSTS": ["testserver"],
    "ROOT_URLCONF": __name__,
    "STATIC_URL": "static/",
    "INSTALLED_APPS": [
        *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")),
        "django_jobgroups",
        "benchmarks",
    ],
    "MIDDLEWARE": [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    "TEMPLATES": [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
}

# Filled by the measure: only its own process has the admin installed.
urlpatterns: list[URLResolver] = []


@measure(
    *(Figure(name, "ms", [at_most(300)]) for name in FIGURES),
    Figure("status()", "ms", [at_most(10)]),
    settings=SETTINGS,
)
def admin(trial: Trial) -> Readings:
    """The slowest admin page of each kind, with 1,000,000 jobs and attempts, and 10,000 groups."""
    groups = trial.scaled(10_000, minimum=100)
    load(trial, groups)
    return time_pages(trial, groups)


def load(trial: Trial, groups: int) -> None:
    for table in ("job", "group", "ledger", "stage", "attempt", "metric"):
        trial.database.execute(f"ALTER TABLE jobgroups_{table} SET (autovacuum_enabled = off)")
    trial.database.execute(LOAD_GROUPS, {"groups": groups})
    trial.database.execute(LOAD_STAGES)
    for jobs, name, queue, group, state in [
        (20_000, "OldestJob", "mail", "NULL", "'ready'"),
        (280_000, "ImportRows", "imports", "1", "'ready'"),
        (100_000, "Sync", "imports", "1", "'ready'"),
        (100_000, "ImportRows", "imports", "2", "'failed'"),
        (200_000, "LinkRows", "imports", "3", "'held'"),
        (100_000, "LinkRows", "imports", "4", "'failed'"),
        (100_000, "Remind", "default", "NULL", "'scheduled'"),
        (100_000, "Small", "default", f"5 + n %% {groups - 4}", "'held'"),
    ]:
        trial.database.execute(
            LOAD_JOBS.format(group=group, state=state),
            {"jobs": trial.scaled(jobs), "name": name, "queue": queue},
        )
    trial.database.execute(LOAD_LEDGER)
    trial.database.execute(LOAD_HISTORY, {"jobs": trial.scaled(1_000_000)})
    trial.database.execute(LOAD_METRICS)
    trial.database.execute("CHECKPOINT")


def time_pages(trial: Trial, groups: int) -> Readings:
    """Each page's median, before and after the planner has statistics. The slowest counts."""
    # The harder case, in which the pages' queries have no transactions of their own.
    connection.settings_dict["ATOMIC_REQUESTS"] = True
    pages = pages_by_figure(logged_in_client(), groups)
    readings = dict.fromkeys(pages, 0.0)
    for moment in ("before ANALYZE", "after ANALYZE"):
        if moment == "after ANALYZE":
            trial.database.execute("ANALYZE")
        for figure, requests in pages.items():
            for request in requests:
                taken = statistics.median(milliseconds(request) for _ in range(LOOKS))
                print(f"{taken:6.0f} ms {moment}: {figure} {request.args[1:]}")
                readings[figure] = max(readings[figure], taken)
    return readings


def pages_by_figure(client: Client, groups: int) -> dict[str, list[partial[object]]]:
    def get(*urls: str) -> list[partial[object]]:
        return [partial(fetch, client.get, url) for url in urls]

    def ask(url: str, action: str) -> partial[object]:
        everything = {"select_across": "1", "_selected_action": "0"} if "change" not in url else {}
        return partial(fetch, client.post, url, {"action": action, **everything})

    group_queries = ["", f"p={groups // 50}", "q=import-77", "o=1"]
    group_queries += [f"state={state}" for state in ("active", "held", "waiting")]
    job_queries = [
        *(
            "",
            "p=2",
            "state=ready",
            "state=failed",
            "state=held",
            "state=running",
            "group=1",
            "group=77",
        ),
        *(
            "group=none",
            "queue=mail",
            "queue=unused",
            "limit_key=tenant:1",
            "name=OldestJob",
            "q=oldest",
        ),
        "group=2&state=failed&error_type=builtins.Error1",
    ]
    # Jobs that are waiting, limited, failed and held.
    kinds = ({"queue": "mail"}, {"name": "Sync"}, {"group": 2}, {"group": 3})
    to_poll: list[JobRecord | JobGroup] = [
        *(JobRecord.objects.filter(**kind).latest("pk") for kind in kinds),
        *JobGroup.objects.filter(pk__lte=6),
    ]
    history_queries = [
        *("", "before=500000", "name=Job7", "name=Rare", "queue=unused", "outcome=failed"),
        *(
            "outcome=expired",
            "error_type=Error1",
            "group=1",
            "group=77",
            "q=77",
            "q=A999999",
            "q=hooks",
        ),
        f"until={date.today() - timedelta(3)}",
        f"q=A77&since={date.today() - timedelta(9)}&until={date.today() - timedelta(6)}",
    ]
    return {
        "group list": get(*(f"{GROUPS}?{query}" for query in group_queries)),
        "group page": get(*(f"{GROUPS}{pk}/change/" for pk in (1, 2, 3, 4, 6))),
        "job list": get(*(f"{JOBS}?{query}" for query in job_queries)),
        "job page": get(f"{JOBS}1/change/"),
        "confirmation": [
            ask(f"{GROUPS}1/change/", "cancel"),
            ask(f"{GROUPS}2/change/", "discard_failed"),
            ask(f"{GROUPS}4/change/", "delete_selected"),
            ask(GROUPS, "cancel"),
            ask(JOBS, "delete_selected"),
            ask(f"{JOBS}?group=1", "delete_selected"),
        ],
        "overview": get(
            *(f"/admin/django_jobgroups/worker/?period={p}" for p in ("hour", "day", "month"))
        ),
        "history": get(*(f"{HISTORY}?{query}" for query in history_queries)),
        "limits": get(LIMITS, f"{LIMITS}?key=tenant:1"),
        "stats()": [partial(stats)],
        "status()": [partial(status, each.token) for each in to_poll],
    }


def logged_in_client() -> Client:
    from django.contrib.admin import site
    from django.contrib.auth.models import User

    urlpatterns.append(path("admin/", site.urls))
    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    return client


def fetch(method: Callable[..., object], url: str, data: object = None) -> None:
    code = getattr(method(url, data), "status_code", None)
    if code != 200:
        raise TrialFailed(f"{url} answered {code}.")


def milliseconds(request: Callable[[], object]) -> float:
    start = time.perf_counter()
    request()
    return 1000 * (time.perf_counter() - start)
