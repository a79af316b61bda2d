"""What the docs promise of limits, order and pauses, with no database."""

from itertools import permutations

from tests.model.groups import PENDING, WAITING


def keys_of(job):
    return [limit.key for limit in job.limit]


class Rules:
    """Every rate allows one start, until the model lets time pass."""

    def __init__(self, jobs):
        self.jobs = jobs
        self.paused, self.snoozing, self.spent = set(), set(), set()
        self.overrides = {}

    def is_eligible(self, job):
        """Whether nothing but a limit may keep the job back."""
        keys = keys_of(job)
        covering = {("queue", job.queue), ("job", job.name), *(("key", key) for key in keys)}
        return job.may_start and not (covering & self.paused or self.snoozing.intersection(keys))

    def rated_keys(self, job):
        return {each.key for each in job.limit if self._number(each, "rate")}

    def _number(self, limit, name):
        return self.overrides.get(limit.key, {}).get(name, getattr(limit, name))

    def older_of_key(self, job):
        jobs = self.jobs(*PENDING, "failed")
        return [each for each in jobs if each.id < job.id and keys_of(each)[:1] == keys_of(job)[:1]]

    def obstacle(self, job, running, spent):
        """Which limit keeps the job back, beside these running jobs and spent tokens."""
        if job.group.limit and sum(each.group is job.group for each in running) >= job.group.limit:
            return "max_concurrency"
        for position, limit in enumerate(job.limit):
            places = 1 if limit.ordered else self._number(limit, "concurrency")
            if places and sum(limit.key in keys_of(each) for each in running) >= places:
                return "a further key" if position else "its first key"
            if limit.ordered and not all(map(has_yielded, self.older_of_key(job))):
                return "order"
        return "a rate" if self.rated_keys(job) & spent else None

    def allow_together(self, batch):
        def allow_in_turn(jobs):
            running, spent = self.jobs("running"), set(self.spent)
            for job in jobs:
                if not self.is_eligible(job) or self.obstacle(job, running, spent):
                    return False
                running.append(job)
                spent |= self.rated_keys(job)
            return True

        return any(map(allow_in_turn, permutations(batch)))

    def heads(self, queues):
        """The oldest eligible job among those with the same queue, priority and limits' keys."""
        lanes = {}
        for job in sorted(self.jobs("due"), key=lambda job: job.id):
            if self.is_eligible(job) and job.queue in queues:
                gates = *keys_of(job)[:1], job.limit[1:], job.group.limit and job.group
                lanes.setdefault((job.queue, job.priority, gates), job)
        return lanes.values()

    def waits_for_itself(self, stage):
        """Whether the stage waits for a job that is ordered behind one of its own."""
        found, queue = set(), [stage]
        while queue:
            if (waiting := queue.pop()) in found:
                continue
            found.add(waiting)
            for group in (group for earlier in waiting.after for group in earlier.tree):
                jobs = [job for job in group.members(*WAITING) if job.limit]
                holders = [older.group for job in jobs for older in self.older_of_key(job)]
                if any(stage in holder.line for holder in holders):
                    return True
                queue += (above for each in [group, *holders] for above in each.line)
        return False


def has_yielded(job):
    return any(group.yields_order and group.is_waiting for group in job.group.line)
