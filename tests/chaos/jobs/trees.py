"""The jobs that grow trees of groups."""

from datetime import timedelta
from random import Random

from django_jobgroups import Job, current_job
from django_jobgroups.groups.creating import GroupOptions
from django_jobgroups.models import JobGroup
from tests.chaos import journal, pulse
from tests.chaos.jobs.long import AsyncResume, Dawdle, Resume
from tests.chaos.jobs.members import End, Work
from tests.chaos.models import Deed

DEEPEST = 3


class Leaf(Work):
    """It fails often, so that failures meet every pair of policies."""

    def fate(self, dice: Random) -> tuple[int, bool]:
        return 0, dice.random() < 0.04


class Branch(Work):
    depth: int = 1  # Of the children that it opens.

    def fate(self, dice: Random) -> tuple[int, bool]:
        return 0, False

    def perform(self) -> None:
        # First, so that an error has children to roll back.
        open_children(current_job().group, self.path, self.depth)
        super().perform()


class ChildEnd(End):
    """A member of the parent. As a completion job, it may add to the parent."""

    sequel: str = ""

    def on_before(self) -> None:
        # No cancel holds back a cancellation job, and a cancel lifts a block.
        if self.state == "completed":
            job = current_job()
            journal.note("callback start", job_id=job.id, group_id=job.group_id)
            pulse.note_standstill()

    def perform(self) -> None:
        super().perform()
        if self.sequel and (child := current_job().group) and child.parent:
            child.parent.enqueue(Leaf(path=self.sequel, lane="default"))
            Deed.objects.create(group_id=child.parent.pk, enqueued=1)


def open_children(parent: JobGroup | None, path: str, depth: int) -> None:
    """Open one child, or two stages. Each name says what the operator is to do."""
    dice, earlier = Random(f"{path}/children"), list[JobGroup]()
    for stage in range(dice.choice([1, 1, 2])):
        own = f"{path}/{stage}"
        sequel = f"{own}/sequel" if dice.random() < 0.3 else ""
        options: GroupOptions = {
            "name": dice.choices(["leave", "block", "cancel", "interrupt"], [55, 25, 10, 10])[0],
            "parent": parent,
            "after": earlier,
            "max_concurrency": dice.choice([None, None, None, 2]),
            "on_completion_job": ChildEnd(state="completed", sequel=sequel),
            "on_cancellation_job": ChildEnd(state="cancelled"),
        }
        if dice.random() < 0.5:
            options["failure_policy"] = dice.choice(JobGroup.FailurePolicy.values)
        with JobGroup.objects.open(**options) as child:
            Deed.objects.create(group_id=child.pk, enqueued=_fill(child, own, depth, dice))
        earlier = [child]


def _fill(child: JobGroup, path: str, depth: int, dice: Random) -> int:
    jobs: list[Job] = [Leaf(path=f"{path}/{n}", lane="default") for n in range(dice.randint(0, 5))]
    if depth < DEEPEST and dice.random() < 0.4:
        jobs.append(Branch(path=f"{path}/branch", lane="default", depth=depth + 1))
    if dice.random() < 0.7:
        dawdle = Dawdle(path=f"{path}/dawdle", lane="default")
        jobs.insert(0, dice.choice([dawdle, Resume(), AsyncResume()]))
    # About as long as a job waits, so that some start just in time and some just do not.
    expires_after = timedelta(seconds=dice.choice([0.05, 0.2, 0.5, 1, 3]))
    late = [Leaf(path=f"{path}/late-{n}", lane="default") for n in range(dice.randint(0, 3))]
    return child.enqueue_many(jobs) + child.enqueue_many(late, expires_after=expires_after)
