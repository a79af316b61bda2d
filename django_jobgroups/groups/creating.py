"""Creating a group: checking its options, and writing it with its callbacks and stages."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from django_jobgroups import compat
from django_jobgroups.carriers import carrying
from django_jobgroups.db import database, encoding
from django_jobgroups.db.sql import NOW, array, as_json
from django_jobgroups.groups import admission, changes, stages
from django_jobgroups.groups.conditions import MAX_DEPTH, GroupState, ancestors_of
from django_jobgroups.groups.nesting import BLOCKS_CHILDREN
from django_jobgroups.job import enqueueing
from django_jobgroups.job.enqueueing import EnqueueOptions
from django_jobgroups.job.rows import Claim, NewJob, enqueuing_job
from django_jobgroups.utils import validation

if TYPE_CHECKING:
    from django_jobgroups.groups.models import JobGroup
    from django_jobgroups.job.base import Job


CALLBACK_COLUMNS = ", ".join(["event", *NewJob.__struct_fields__])

AS_ROOT = "SELECT NULL::bigint, '', false, 'hold'"
AS_CHILD = f"SELECT id, path || id || '/', {BLOCKS_CHILDREN}, failure_policy"

CREATE = f"""
    WITH place (parent_id, path, blocked_above, usual_policy) AS ({{place}}),
    created AS (
        INSERT INTO jobgroups_group (
            parent_id, path, blocked_above, failure_policy, name, key, max_concurrency, blocked,
            waiting, queueing_complete, metadata, state, cancel_reason, cancel_at
        )
        SELECT parent_id, path, blocked_above, coalesce(%(failure_policy)s, usual_policy),
               %(name)s, %(key)s, %(max_concurrency)s::integer, %(blocked)s,
               %(waiting)s, %(queueing_complete)s, %(metadata)s, 'active', '',
               {NOW} + %(cancel_after)s::float * interval '1 second'
        FROM place WHERE cardinality({ancestors_of("place")}) <= {MAX_DEPTH}
        RETURNING *
    ),
    listed AS (INSERT INTO jobgroups_ledger (group_id) SELECT id FROM created) {{more}}
    SELECT created.* FROM place LEFT JOIN created ON true
"""

WITH_CALLBACKS = f"""
    , callbacks AS (
        INSERT INTO jobgroups_callback (group_id, {CALLBACK_COLUMNS})
        SELECT (SELECT id FROM created), {CALLBACK_COLUMNS}
        FROM json_populate_recordset(NULL::jobgroups_callback, %(callbacks)s)
        WHERE EXISTS (SELECT FROM created)
    )
"""

WITH_STAGES = """
    , stages AS (
        INSERT INTO jobgroups_stage (earlier_id, later_id)
        SELECT unnest(%(earlier_ids)s::bigint[]), id FROM created
    )
"""


def create(
    columns: Mapping[str, Any],
    parent_id: int | None,
    caller: Claim | None,
    callbacks: Mapping[str, NewJob],
    earlier_ids: Collection[int],
) -> dict[str, Any]:
    """Return the new row. ``callbacks`` are by the state that they follow."""
    parent, values = admission.for_caller(parent_id, caller) if parent_id else ("", {})
    records = [{**msgspec.structs.asdict(job), "event": event} for event, job in callbacks.items()]
    rows = database.execute_named(
        _statement(parent, bool(callbacks), bool(earlier_ids)),
        **columns,
        **values,
        callbacks=as_json(records),
        earlier_ids=array(earlier_ids),
    )
    if parent_id and not rows:
        raise admission.refusal(parent_id, "children")
    if rows[0]["id"] is None:
        raise ValueError(
            f"The parent, group {parent_id}, is too deep: groups nest {MAX_DEPTH} deep at most."
        )
    admission.note_addition(parent_id)
    return rows[0]


@cache
def _statement(parent: str, has_callbacks: bool, has_stages: bool) -> str:
    more = WITH_CALLBACKS * has_callbacks + WITH_STAGES * has_stages
    return CREATE.format(place=f"{AS_CHILD} {parent}" if parent else AS_ROOT, more=more)


class GroupOptions(TypedDict, total=False):
    name: str
    key: str
    blocked: bool
    on_completion_job: "Job | None"
    on_completion_job_options: EnqueueOptions | None
    on_cancellation_job: "Job | None"
    on_cancellation_job_options: EnqueueOptions | None
    failure_policy: str
    after: Iterable["JobGroup"] | None
    max_concurrency: int | None
    cancel_after: timedelta | None
    parent: "JobGroup | None"


def create_row(model: type["JobGroup"], options: GroupOptions, is_complete: bool) -> dict[str, Any]:
    """Create a group within the caller's transaction, and return its row."""
    columns = _checked_columns(model, options)
    parent, after = options.get("parent"), options.get("after")
    parent_id = None if parent is None else _id_of(model, parent, "The parent")
    if after is not None and not isinstance(after, Iterable):
        raise TypeError(f"after must be a list of groups, not {after!r}.")
    earlier_ids = {_id_of(model, stage, "The earlier stage") for stage in after or ()}
    waits = bool(earlier_ids) and _lock_earlier_stages(earlier_ids, parent_id)

    # Serialised now, in the creator's context, so that settling only has to copy them.
    jobs, callbacks = [], {}
    for event, job, job_options in _callbacks_in(options):
        resolved = enqueueing.resolve_options(job_options)
        callbacks[str(event)] = new_job = enqueueing.submit(job, resolved, enqueueing.keep)
        jobs.append((job, new_job.metadata))
    metadata = carrying.as_stored(carrying.capture(enforces_required=False))
    columns.update(waiting=waits, queueing_complete=is_complete, metadata=metadata)
    caller = enqueuing_job.get()
    row = create(columns, parent_id, caller, callbacks, earlier_ids)
    enqueueing.announce(jobs)
    return row


def _checked_columns(model: type["JobGroup"], options: GroupOptions) -> dict[str, Any]:
    for name in options:
        if name not in GroupOptions.__annotations__:
            known = ", ".join(GroupOptions.__annotations__)
            raise TypeError(f"Unknown option {name!r}; a group's options are {known}.")
    name, key = str(options.get("name") or ""), options.get("key", "")
    for what, label in (("name", name), ("key", key)):
        validation.check_label(what, label, blank=True)
        encoding.check(what, label)
    if not isinstance(blocked := options.get("blocked", False), bool):
        raise TypeError(f"blocked must be True or False, not {blocked!r}.")
    policy = options.get("failure_policy")
    if "failure_policy" in options and policy not in model.FailurePolicy.values:
        raise ValueError(f"failure_policy must be 'hold', 'cancel' or 'continue', not {policy!r}.")
    if (max_concurrency := options.get("max_concurrency")) is not None:
        validation.check_integer("max_concurrency", max_concurrency, 1)
    if (cancel_after := options.get("cancel_after")) is not None:
        validation.check_period("cancel_after", cancel_after)
    return {
        "cancel_after": cancel_after and cancel_after.total_seconds(),
        "name": name,
        "key": key,
        "blocked": blocked,
        "failure_policy": policy and str(policy),
        "max_concurrency": max_concurrency,
    }


def _id_of(model: type["JobGroup"], group: object, role: str) -> int:
    if not isinstance(group, model._meta.concrete_model or model):
        raise TypeError(f"{role} must be a group, not {group!r}.")
    if not compat.is_saved(group):
        raise ValueError(f"{role} {vars(group)['name']!r} is not saved.")
    return int(group.pk)


def _lock_earlier_stages(ids: set[int], parent_id: int | None) -> bool:
    """Keep the earlier stages from deletion, and say whether the new group waits for any."""
    changes.keep_from_deletion(ids)
    earlier = stages.read_earlier(ids, parent_id)
    if gone := ids.difference(earlier):
        raise ValueError(
            f"The earlier stage {min(gone)} no longer exists: it was pruned or deleted."
        )
    awaited = {pk: stage for pk, stage in earlier.items() if stage.state != GroupState.COMPLETED}
    # The parent waits for its descendants already, so they cannot be waiting for it.
    outside = [pk for pk, stage in awaited.items() if not stage.is_below_parent]
    if parent_id and outside and (circular := stages.first_awaiting(outside, parent_id)):
        raise ValueError(
            f"A child of group {parent_id} cannot come after group {circular}: that one cannot "
            "end before the child has, so both would wait for ever."
        )
    return bool(awaited)


def _callbacks_in(options: GroupOptions) -> Iterator[tuple[str, "Job", EnqueueOptions]]:
    pairs = {
        GroupState.COMPLETED: (
            options.get("on_completion_job"),
            options.get("on_completion_job_options"),
        ),
        GroupState.CANCELLED: (
            options.get("on_cancellation_job"),
            options.get("on_cancellation_job_options"),
        ),
    }
    for event, (job, job_options) in pairs.items():
        if job is not None:
            yield event, job, job_options or {}
        elif job_options:
            raise ValueError(f"There are options for a job to run when {event}, but no such job.")
