"""From a job object to its row: options, hooks, signals and serialisation."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar, Unpack

from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone

from django_jobgroups import signals
from django_jobgroups.arguments.codec import MAX_BYTES
from django_jobgroups.arguments.nested_jobs import NestableJob
from django_jobgroups.carriers import carrying
from django_jobgroups.db import database, encoding
from django_jobgroups.exceptions import InvalidArguments
from django_jobgroups.job import eager, inserting
from django_jobgroups.job.habits import instead_of
from django_jobgroups.job.namespaces import namespaced
from django_jobgroups.job.rows import NewJob, enqueuing_job
from django_jobgroups.limits.limit import Limit, Limits, as_sequence, stored_further
from django_jobgroups.utils import validation, wrapping
from django_jobgroups.utils.awaiting import resolve

if TYPE_CHECKING:
    from django_jobgroups.job.base import Job


T = TypeVar("T")

CHUNK_JOBS = 2000
CHUNK_CHARACTERS = 4_000_000
# Up to these, one statement is quicker than the two that copying takes.
FEW_JOBS = 100
FEW_CHARACTERS = 100_000

Enqueued = tuple["Job", str]  # With its stored metadata.


class EnqueueOptions(TypedDict, total=False):
    queue: str | None
    priority: int | None
    run_after: datetime | timedelta | None
    limit: Limits
    expires_after: timedelta | None


class ResolvedOptions(NamedTuple):
    """Checked ``EnqueueOptions``. The job is due at ``run_at``, or else in ``delay`` seconds."""

    queue: str | None
    priority: int | None
    limits: Sequence[Limit] | None
    expires_after: timedelta | None
    run_at: datetime | None = None
    delay: float = 0


def enqueue(
    job: "Job",
    group_id: int | None = None,
    inherited: Mapping[str, Any] | None = None,
    /,
    *,
    unique_key: str | None = None,
    replace: bool = False,
    **options: Unpack[EnqueueOptions],
) -> dict[str, Any]:
    """Return the row of the new job, or of the one that waits with the same key.

    The job gets the ``inherited`` metadata over its own.
    """
    if unique_key is not None:
        if group_id:
            raise ValueError("unique_key is refused for a group's members.")
        validation.check_label("unique_key", unique_key)
    elif replace:
        raise ValueError("replace needs a unique_key, which says what to replace.")
    resolved = resolve_options(options)

    def write(new_job: NewJob) -> tuple[dict[str, Any], bool]:
        if unique_key is None:
            return inserting.insert([new_job], group_id, enqueuing_job.get()) or {}, True
        unique = inserting.Uniqueness(
            namespaced("unique_key", unique_key, job, new_job.metadata),
            [encoding.escaped(name) for name in job._definition.options.names],
            replace,
            job._kept_when_replaced,
        )
        return inserting.insert_unique(new_job, unique)

    with eager.as_one_step():
        row, is_new = submit(job, resolved, write, inherited)
        if is_new:
            announce([(job, row["metadata"])])
    return row


def enqueue_many(jobs: Iterable["Job"], /, **options: Unpack[EnqueueOptions]) -> int:
    """Store all the jobs or none, a chunk at a time, and return their number."""
    return enqueue_into(None, jobs, options)


async def aenqueue_many(jobs: Iterable["Job"], /, **options: Unpack[EnqueueOptions]) -> int:
    return await sync_to_async(enqueue_many)(jobs, **options)


def enqueue_into(group_id: int | None, jobs: Iterable["Job"], options: EnqueueOptions) -> int:
    resolved, caller, count = resolve_options(options), enqueuing_job.get(), 0
    chunk: list[Enqueued] = []
    new_jobs: list[NewJob] = []
    characters, copier = 0, inserting.Copier(group_id, caller)
    # A generator that is left suspended may be inside another tenant, and would leave it whenever
    # the garbage collector got to it.
    source = iter(jobs)
    with (
        eager.as_one_step(),
        database.lazy_atomic() as block,
        closing(source) if isinstance(source, Generator) else nullcontext(),
    ):
        for job in source:
            new_jobs.append(new_job := submit(job, resolved, keep))
            chunk.append((job, new_job.metadata))
            count += 1
            characters += len(new_job.arguments) + len(new_job.metadata)
            # A chunk is complete before it is written: a query during COPY would hang.
            if len(chunk) == CHUNK_JOBS or characters > CHUNK_CHARACTERS:
                copier.copy(new_jobs)
                announce(chunk)
                chunk, new_jobs, characters = [], [], 0
        if 0 < count == len(chunk) <= FEW_JOBS and characters <= FEW_CHARACTERS:
            block.skip_if_unused()
            inserting.insert(new_jobs, group_id, caller)
        elif chunk or not count:  # A closed group refuses even no jobs.
            copier.copy(new_jobs)
        announce(chunk)
    return count


def submit(
    job: "Job",
    resolved: ResolvedOptions,
    write: Callable[[NewJob], T],
    inherited: Mapping[str, Any] | None = None,
) -> T:
    """Run the enqueue hooks and receivers, serialise the job, and pass it to ``write``."""
    if not isinstance(job, NestableJob):
        raise TypeError(f"Expected an instance of a Job subclass, not {job!r}.")
    metadata, signal = carrying.capture(), signals.job_enqueuing
    wrappers = signal.receivers and signal.require(type(job), job=job, metadata=metadata)
    if not wrappers:
        return write(_new_job(job, resolved, metadata, inherited))
    # A wrapper that raises after its yield must take the row back.
    with nullcontext() if write is keep else database.atomic(), wrapping.within(wrappers):
        return write(_new_job(job, resolved, metadata, inherited))


def metadata_for(job: "Job") -> str:
    """What carriers and receivers would note if the job were enqueued here."""
    metadata = carrying.capture()
    with signals.job_enqueuing.requiring(type(job), job=job, metadata=metadata):
        return carrying.as_stored(metadata)


def keep(new_job: NewJob) -> NewJob:
    """The ``write`` of callers that store the new job later."""
    return new_job


def announce(jobs: Iterable[Enqueued]) -> None:
    """Send ``job_enqueued``. In bulk, the caller may have gone on to another tenant by now."""
    if signals.job_enqueued.receivers:
        for metadata, alike in groupby(jobs, itemgetter(1)):
            with nullcontext() if carrying.is_current(metadata) else carrying.entered(metadata):
                for job, _ in alike:
                    signals.job_enqueued.notify(type(job), job=job)


def _new_job(
    job: "Job",
    resolved: ResolvedOptions,
    metadata: dict[str, Any],
    inherited: Mapping[str, Any] | None,
) -> NewJob:
    if inherited:
        metadata.update(inherited)
    definition = job._definition
    for hook in definition.hooks.before_job_enqueue:
        resolve(hook(job))
    resolve(job.on_enqueue())
    definition.check_storable(job)

    options = definition.options
    new_job = NewJob(
        options.name,
        resolved.queue or options.queue,
        options.priority if resolved.priority is None else resolved.priority,
        encoding.escaped_json(definition.arguments.dump(job, carrying.refuse_if_foreign)),
        carrying.as_stored(metadata),
        run_at=resolved.run_at,
        delay=resolved.delay,
    )
    encoding.check("The job's name", new_job.name)
    encoding.check("queue", new_job.queue)
    if limits := _limits_of(job) if resolved.limits is None else resolved.limits:
        _store_limits(limits, job, new_job)
    if expires_after := resolved.expires_after or options.expires_after:
        new_job.expires_after = expires_after.total_seconds()
        if resolved.run_at and validation.LATEST - resolved.run_at < expires_after:
            raise ValueError("run_after plus expires_after is beyond the year 9999.")
    if metadata and len((new_job.arguments + new_job.metadata).encode()) > MAX_BYTES:
        raise InvalidArguments(f"{type(job).__name__} and its metadata are over 16 MiB together.")
    return new_job


def _store_limits(limits: Sequence[Limit], job: "Job", new_job: NewJob) -> None:
    keys = [
        limit.key if limit.shared else namespaced("A limit's key", limit.key, job, new_job.metadata)
        for limit in limits
    ]
    for position, key in enumerate(keys):
        encoding.check("A limit's key", key)
        if key in keys[:position]:
            raise ValueError(f"Two of the job's limits have the key {key!r}. Give each its own.")
    first = limits[0]
    new_job.limit_key, new_job.limit_ordered = keys[0], first.ordered or None
    new_job.limit_concurrency, new_job.limit_rate = first.concurrency, first.rate
    if len(limits) > 1:
        new_job.further_limits = stored_further(limits[1:], keys[1:])


def _limits_of(job: "Job") -> Sequence[Limit]:
    try:
        given = job.limited_by()
        return () if given is None else as_sequence("The value of limited_by()", resolve(given))
    except Exception as error:
        with suppress(AttributeError):  # The exception may be frozen.
            method = f"{type(job).__name__}.limited_by()"
            error.add_note(f"This was raised by {method}, so the job was not enqueued.")
        raise


def resolve_options(options: EnqueueOptions) -> ResolvedOptions:
    """Check the enqueue options."""
    for name in options:
        if name in ("unique_key", "replace"):
            raise ValueError(f"{name} is refused in bulk and for a group's jobs.")
        if name not in EnqueueOptions.__annotations__:
            known = ", ".join(EnqueueOptions.__annotations__)
            raise TypeError(
                instead_of(name) or f"Unknown option {name!r}; the options are {known}."
            )
    if (queue := options.get("queue")) is not None:
        validation.check_queue("queue", queue)
    if (priority := options.get("priority")) is not None:
        validation.check_priority("priority", priority)
    limits = None if (limit := options.get("limit")) is None else as_sequence("limit", limit)
    if (expires_after := options.get("expires_after")) is not None:
        validation.check_period("expires_after", expires_after)

    match options.get("run_after"):
        case None:
            return ResolvedOptions(queue, priority, limits, expires_after)
        case timedelta() as delay:
            validation.check_delay("run_after", delay)
            return ResolvedOptions(
                queue, priority, limits, expires_after, delay=delay.total_seconds()
            )
        case datetime() as moment if timezone.is_aware(moment) or not settings.USE_TZ:
            if timezone.is_naive(moment):
                moment = timezone.make_aware(moment, timezone.get_default_timezone())
            validation.check_moment("run_after", moment)
            # JSON takes only a plain datetime, and no offset that has seconds.
            run_at = datetime.combine((utc := moment.astimezone(UTC)).date(), utc.timetz())
            return ResolvedOptions(queue, priority, limits, expires_after, run_at=run_at)
        case other:
            raise ValueError(f"run_after must be a timedelta or an aware datetime, not {other!r}.")
