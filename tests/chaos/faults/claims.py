"""A block, a cancel or a pause that commits while a job's claim is on its way.

The claim saw nothing in its way, so only a second look before the start can keep the promise.
"""

from django.db import connection, transaction

from django_jobgroups import Limit
from django_jobgroups.models import JobGroup
from tests.chaos import application, controlling
from tests.chaos.faults.steps import Scene, Steps, until
from tests.chaos.fleet import Worker
from tests.chaos.jobs import End, LoneCall, Work
from tests.chaos.models import NO_GROUP, Deed

SLOW_PRIORITY = 1
LOCK_CLASS = 2
CLAIM_SECONDS = 1

# The lock shows other sessions that the claim is under way.
CREATE_TRIGGER = f"""
    CREATE FUNCTION delay_claim() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared({LOCK_CLASS}, NEW.id::integer);
        PERFORM pg_sleep_until(statement_timestamp() + interval '{CLAIM_SECONDS} s');
        RETURN NULL;
    END $$;
    CREATE TRIGGER delay_claim AFTER UPDATE ON jobgroups_job FOR EACH ROW
    WHEN (NEW.priority = {SLOW_PRIORITY} AND NEW.claim = 1) EXECUTE FUNCTION delay_claim()
"""

IS_CLAIMED = f"""
    SELECT EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = %s
    ) OR NOT EXISTS (SELECT FROM jobgroups_job WHERE id = %s AND claim = 0)
"""


def prepare() -> None:
    with connection.cursor() as cursor:
        cursor.execute(CREATE_TRIGGER)


def block_during_claim(scene: Scene, worker: Worker) -> Steps:
    yield from _interrupt_claim(scene, worker, "block")


def cancel_during_claim(scene: Scene, worker: Worker) -> Steps:
    yield from _interrupt_claim(scene, worker, "cancel")


def _interrupt_claim(scene: Scene, worker: Worker, cause: str) -> Steps:
    with transaction.atomic():
        group = JobGroup.objects.create(
            name="fault",
            failure_policy="continue",
            on_completion_job=End(state="completed"),
            on_cancellation_job=End(state="cancelled"),
        )
        member = Work(path=f"fault-{group.pk}", lane="default")
        job = group.enqueue(member, queue=worker.own_queue, priority=SLOW_PRIORITY)
        Deed.objects.create(group_id=group.pk, enqueued=1)
        group.mark_queueing_complete()
    yield from until("a member is claimed", lambda: _is_claimed(job.pk))
    application.interrupt(group, cause)
    yield CLAIM_SECONDS + 0.5
    if cause == "block":
        application.unblock(group)


def pause_queue_during_claim(scene: Scene, worker: Worker) -> Steps:
    yield from _pause_during_claim(scene, worker, "queue")


def pause_key_during_claim(scene: Scene, worker: Worker) -> Steps:
    yield from _pause_during_claim(scene, worker, "key")


def pause_class_during_claim(scene: Scene, worker: Worker) -> Steps:
    yield from _pause_during_claim(scene, worker, "job")


def _pause_during_claim(scene: Scene, worker: Worker, scope: str) -> Steps:
    key, queue = f"fault:{scene.dice.getrandbits(64)}", worker.own_queue
    with transaction.atomic():
        call = LoneCall(path=key, lane=queue)
        job = call.enqueue(queue=queue, priority=SLOW_PRIORITY, limit=Limit(key))
        Deed.objects.create(group_id=NO_GROUP, enqueued=1)
    yield from until("a job is claimed", lambda: _is_claimed(job.pk))
    target = {"queue": queue, "key": key, "job": job.name}[scope]
    controlling.pause(scope, target)
    yield CLAIM_SECONDS + 0.5
    controlling.lift(scope, target)


def _is_claimed(job_id: int) -> bool:
    with connection.cursor() as cursor:
        return bool(cursor.execute(IS_CLAIMED, [job_id, job_id]).fetchone()[0])
