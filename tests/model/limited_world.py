"""The operations on limits, pauses and unique keys, and the workers that claim."""

from datetime import timedelta
from itertools import count

from django_jobgroups import Limit, controls
from django_jobgroups.models import JobRecord
from tests.model.groups import PENDING, WAITING
from tests.model.limits import keys_of
from tests.model.world import EXPIRY, LATER, World, label_in
from tests.support.internals import Capacity, Claimer, JobContext, Lane, Prefetch, Snoozed
from tests.testapp.jobs import Note


class OtherNote(Note):
    pass


RATE = "1/h"
QUEUES = ["default", "other"]
CLASSES = {kind._definition.options.name: kind for kind in (Note, OtherNote)}
IN_ORDER = [Limit(key, ordered=True) for key in ("line", "line", "second line")]
FIRST_LIMITS = [
    *IN_ORDER * 2,
    Limit("line"),
    *(Limit("tenant", concurrency=number) for number in (None, 1, 2)),
    Limit("api", rate=RATE),
]
FURTHER_LIMITS = [
    Limit("crm", concurrency=2),
    Limit("api", rate=RATE),
    Limit("tenant", concurrency=2),
]
KEYS = ["line", "second line", "tenant", "api", "crm"]
TARGETS = [
    *(("queue", queue) for queue in QUEUES),
    *(("key", key) for key in KEYS),
    *(("job", name) for name in CLASSES),
]
BATCH = 4
SHOWN = "pk", "arguments", "state", "queue", "priority", "limit_key", "further_limits", "parked"


class LimitedWorld(World):
    def __init__(self, seed, seen):
        super().__init__(seed, seen)
        self.now = 0.0
        self.share_with_limits = self.dice.choice([0, 0.5, 0.9, 0.9])
        self.workers = {}
        for queues in ((), ("default",), ("other",)):
            claimer = Claimer(queues, None, Capacity(Prefetch(BATCH)), clock=lambda: self.now)
            claimer.surveyor.fairness.page_size = self.dice.choice([2, 20, 1000])
            self.workers[queues] = claimer

    def draw_job(self, label):
        """A job, its options, and the same as the model's facts."""
        dice, limits = self.dice, {}
        if self.chance(self.share_with_limits):
            further = dice.sample(FURTHER_LIMITS, dice.choice([0, 0, 1, 1, 2]))
            for limit in (dice.choice(FIRST_LIMITS), *further):
                limits.setdefault(limit.key, limit)
        options = {
            "queue": dice.choice(["default", *QUEUES]),
            "priority": dice.choice([0, 0, 0, 1]),
            "limit": tuple(limits.values()),
        }
        name = dice.choice([*CLASSES])
        return CLASSES[name](label=label), options, {**options, "name": name}

    # Claiming

    def claim(self):
        worker = self.workers[self.pick([*self.workers])]
        worker.surveyor.look_again()
        self._claim_with(worker, self.dice.randint(1, BATCH))

    def claim_all(self, queues=None):
        """Whatever the rules allow to start has to start."""
        queues = self.pick([*self.workers]) if queues is None else queues
        worker = self.workers[queues]
        for _ in range(2):  # The first survey leaves out what is in the midst of a lap.
            worker.surveyor.look_again()
            turns = count()
            while (next_chance := worker.next_chance()) < self.now + 1:
                assert next(turns) < 300, "The worker does not come to rest."
                self.now = max(self.now + 0.001, next_chance)
                self._claim_with(worker, BATCH)
        for job in self.rules.heads(queues or QUEUES):
            obstacle = self.rules.obstacle(job, self.jobs("running"), self.rules.spent)
            assert obstacle, f"{job} does not start: {[*JobRecord.objects.values_list(*SHOWN)]}"
            self.note(f"a wait for {obstacle}")

    def _claim_with(self, worker, size):
        self.read_ids()
        claims = worker.claim(size)
        self.check_yielding()
        due = {job.label: job for job in self.jobs("due")}
        batch = {due[label_in(claim.arguments)]: claim for claim in claims}
        print("    claimed", [*batch]) if batch else None
        assert self.rules.allow_together(batch)
        for job, claim in batch.items():
            assert JobContext(claim, self.host).checkpoint == job.checkpoint
            job.state, job.took_tokens_lately, self.claims[job] = "running", True, claim
            self.rules.spent |= self.rules.rated_keys(job)
            self.note("a resumed job", job.checkpoint)
            self.note("a spared job", job.is_spared and not job.group.is_active)

    def _leave(self, outcome, state, job=None):
        job = job or self.pick([*self.claims])
        gates = Lane.of_job(self.claims[job]).gates()
        super()._leave(outcome, state, job)
        self.dice.choice([*self.workers.values()]).free(gates)

    # Operations

    def fill_a_pipeline_backwards(self):
        later, _ = self.pick_group(lambda group: group.is_waiting and group.admits(None))
        earlier = self.pick([group for stage in later.earlier_stages() for group in stage.tree])
        limit = (self.dice.choice(IN_ORDER),)
        for group in (later, earlier):
            if group.admits(None):
                job, options, facts = self.draw_job(f"job {next(self.numbers)} of {group}")
                self.real[group].enqueue(job, **options | {"limit": limit})
                group.add(job.label, **facts | {"limit": limit})

    def enqueue_ungrouped(self):
        job, options, facts = self.draw_job(f"job {next(self.numbers)}")
        unique_key, replace = self.dice.choice([None, "a", "a", "b"]), self.chance(0.6)
        facts |= {
            "state": self.dice.choice(["due"] * 4 + ["later"]),
            "can_expire": self.chance(0.2),
        }
        options |= {"run_after": LATER} if facts["state"] == "later" else {}
        options |= {"expires_after": EXPIRY} if facts["can_expire"] else {}
        options |= {"unique_key": unique_key, "replace": replace} if unique_key else {}
        print(f"    {job} {options}")
        twins = {
            each.id: each
            for each in self.ungrouped.members(*WAITING)
            if unique_key and (each.unique_key, each.name) == (unique_key, facts["name"])
        }
        record = job.enqueue(**options)
        keeps_order = replace and any(limit.ordered for limit in facts["limit"])
        for gone in twins.keys() - {*JobRecord.objects.values_list("pk", flat=True)}:
            assert keeps_order
            twins.pop(gone).state = "cancelled"
            self.note("a replacement that went last")
        if not twins:
            self.ungrouped.add(job.label, unique_key=unique_key, **facts)
        elif replace:
            vars(twins[record.pk]).update(facts, label=job.label)
        else:
            assert record.pk in twins
        if keeps_order:
            assert not JobRecord.objects.filter(limit_key=record.limit_key, pk__gt=record.pk)

    def retry_ungrouped(self):
        job = self.pick(self.ungrouped.members("failed"))
        JobRecord.objects.get(pk=job.id).retry()
        job.state = "due"

    def snooze_a_key(self):
        job = self.pick([job for job in self.claims if job.limit])
        key = self.pick(keys_of(job))
        self._leave(Snoozed(timedelta(hours=1), ((key, key),)), "later", job)
        if job.state == "later":
            job.is_snoozing = True
            self.rules.snoozing.add(key)

    def pause(self):
        scope, target = self.pick(TARGETS)
        controls.pause(**{scope: target})
        self.rules.paused.add((scope, target))

    def resume(self):
        self._resume(self.dice.sample(TARGETS, 4))

    def _resume(self, targets):
        for scope, target in targets:
            was_paused = target in self.rules.snoozing or (scope, target) in self.rules.paused
            assert controls.resume(**{scope: target}) == was_paused
            self.rules.paused.discard((scope, target))
            self.rules.snoozing.discard(target)

    def set_limit(self):
        key, numbers = (
            self.pick(KEYS),
            self.pick([{"concurrency": n} for n in (1, 3)] + [{"rate": RATE}]),
        )
        controls.set_limit(key=key, **numbers)
        self.rules.overrides[key] = numbers

    def clear_limit(self):
        key = self.pick(KEYS)
        assert controls.clear_limit(key=key) == bool(self.rules.overrides.pop(key, None))

    def wind_down(self):
        """Once all pauses, blocks and failures are lifted, every group ends and every job runs."""
        print("wind down")
        self._resume(TARGETS)
        for group in self.groups:
            self.real[group].unblock()
            self.real[group].mark_queueing_complete()
            group.blocked, group.is_complete = False, True
        self.settle()
        while self.jobs(*PENDING, "failed") or not all(group.has_ended for group in self.groups):
            before = [(job, job.state) for job in self.jobs(*PENDING, "failed")]
            for group in {job.group for job in self.jobs("later")}:
                self._hurry(group)
            self.refill_buckets()
            self.settle()
            self.claim_all(())
            for job in [*self.claims]:
                self.succeed(job)
            self.settle()
            if before == [(job, job.state) for job in self.jobs(*PENDING, "failed")]:
                assert self.jobs("failed"), f"{before} cannot go on."
                JobRecord.objects.filter(state="failed").delete()
                for job in self.jobs("failed"):
                    job.state = "cancelled"
                self.settle()
