"""What every run has to cause. It goes on adding groups until it has, so none of this is luck."""

from django.db import connection, transaction

from tests.chaos import audit

AT_LEAST = {
    "jobs succeeded": 1000,
    "jobs that set session state": 50,
    "writes as a tenant": 500,
    "async writes checked for their tenant": 200,
    "jobs with a key and no group": 500,
    "jobs with a key's concurrency": 150,
    "jobs with a key's rate": 150,
    "jobs with a further concurrency": 100,
    "jobs with a further rate": 100,
    "ordered jobs": 100,
    "ordered jobs under max_concurrency": 1,
    "ordered jobs that failed": 1,
    "snoozes of a whole key": 6,
    # One of each is a fault's.
    **{f"pauses of a {scope}": 2 for scope in ("queue", "key", "class")},
    "claims under an override": 11,
    "children completed": 31,
    "children cancelled with their parents": 1,
    "children that are later stages": 11,
    "levels below a root at most": 3,
    **{f"{kind} of a {place}": 1 for kind in ("blocks", "cancels") for place in ("tree", "child")},
    "cancels that interrupt": 1,
    "cancels of a running job": 4,
    "atomic jobs stopped after their write": 1,
    "jobs that resumed": 6,
    "jobs that expired": 11,
    "jobs claimed before their expiry": 1,
    "batched jobs succeeded": 5001,
    "schedules that fired": 4,
    "slots fired": 11,
    "changes debounced": 11,
}


def shortfalls(figures: dict[str, int]) -> list[str]:
    return [label for label, least in AT_LEAST.items() if figures[label] < least]


def shortfalls_so_far() -> list[str]:
    with transaction.atomic(), connection.cursor() as cursor:
        figures = audit.count(cursor, AT_LEAST)
        transaction.set_rollback(True)
    return shortfalls(figures)
