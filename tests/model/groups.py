"""What the docs promise of groups, trees and their jobs, with no database."""

from collections import Counter
from dataclasses import dataclass, field

WAITING = ("due", "later")
PENDING = (*WAITING, "running")


@dataclass(eq=False, repr=False)
class Job:
    label: str
    group: "Group"
    state: str = "due"
    is_spared: bool = False  # A cancellation job.
    is_cancelled: bool = False
    can_expire: bool = False
    is_overdue: bool = False
    checkpoint: int | None = None
    id: int = 0  # The database's, which gives the order.
    name: str = ""
    queue: str = "default"
    priority: int = 0
    limit: tuple = ()
    unique_key: str | None = None
    took_tokens_lately: bool = False
    is_snoozing: bool = False

    def __repr__(self):
        return self.label

    @property
    def is_unwanted(self):
        return self.is_cancelled or not (self.is_spared or self.group.is_active)

    @property
    def is_interrupted(self):
        is_asked = any(group.interrupts for group in self.group.line)
        return self.is_cancelled or (is_asked and not self.is_spared)

    @property
    def may_start(self):
        return not (self.is_unwanted or self.is_overdue or self.group.is_kept_back)


@dataclass(eq=False, repr=False)
class Group:
    id: int
    parent: "Group | None"
    policy: str
    limit: int | None
    after: list["Group"] = field(default_factory=list)
    blocked: bool = False
    name: str = ""
    callbacks: dict | None = None  # Their facts, if it has any.
    has_deadline: bool = False
    yields_order: bool = False
    is_complete: bool = False
    state: str = "active"
    interrupts: bool = False
    jobs: list[Job] = field(default_factory=list)
    children: list["Group"] = field(default_factory=list)

    def __post_init__(self):
        if self.parent:
            self.parent.children.append(self)

    def __repr__(self):
        return f"group {self.id}"

    @property
    def line(self):
        """Itself and its ancestors, upwards."""
        return [self, *(self.parent.line if self.parent else [])]

    @property
    def tree(self):
        return [self, *(group for child in self.children for group in child.tree)]

    @property
    def has_ended(self):
        return self.state in ("completed", "cancelled")

    @property
    def is_active(self):
        return all(group.state == "active" for group in self.line)

    @property
    def is_kept_back(self):
        """A cancelled group keeps nothing back, or its descendants could not clean up."""
        return any(g.blocked or g.is_waiting for g in self.line if g.state == "active")

    @property
    def is_waiting(self):
        return any(earlier.state != "completed" for earlier in self.after)

    @property
    def has_failures(self):
        below = (child.has_failures for child in self.children if child.policy != "continue")
        return bool(self.members("failed")) or any(below)

    def members(self, *states):
        return [job for job in self.jobs if job.state in states]

    def add(self, label, **facts):
        self.jobs.append(job := Job(label, self, **facts))
        return job

    def counts(self):
        """Total, succeeded, failed, cancelled and pending, over its tree."""
        jobs = Counter(job.state for group in self.tree for job in group.jobs)
        pending = sum(jobs[state] for state in PENDING)
        return jobs.total(), jobs["succeeded"], jobs["failed"], jobs["cancelled"], pending

    def admits(self, caller):
        if caller and caller.is_spared and caller.group is self:
            return True
        if not (self.is_active and self.is_complete):
            return self.is_active
        awaited = [self, *(stage for group in self.line for stage in group.earlier_stages())]
        return bool(caller) and any(group in awaited for group in caller.group.line)

    def earlier_stages(self):
        return {stage for group in self.after for stage in (group, *group.earlier_stages())}

    def cannot_end_before(self, other, among):
        """Whether it waits for the other, by way of these groups alone."""
        found, queue = set(), [self]
        while queue:
            if (group := queue.pop()) in among and group not in found:
                found.add(group)
                queue += group.children
                queue += (stage for above in group.line if above in among for stage in above.after)
        return other in found

    def follow_others(self):
        """Return whether that cancels it."""
        is_doomed = (
            not self.is_active
            or (self.policy == "cancel" and self.has_failures)
            or any(earlier.state == "cancelled" for earlier in self.after)
        )
        if is_cancelled := self.state == "active" and is_doomed:
            self.state = "cancelling"
        return is_cancelled

    def end(self, ungrouped):
        """Return whether it was time to."""
        if self.has_ended or self.members(*PENDING) or not all(c.has_ended for c in self.children):
            return False
        is_held = self.has_failures and self.policy != "continue"
        if self.state == "active" and (is_held or self.is_kept_back or not self.is_complete):
            return False
        self.state = "completed" if self.state == "active" else "cancelled"
        if self.callbacks:
            is_spared = self.state == "cancelled"
            place = self.parent or ungrouped
            place.add(f"{self.name} {self.state}", is_spared=is_spared, **self.callbacks)
        return True


def settle(groups, ungrouped):
    while True:
        while any(group.follow_others() for group in groups):
            pass
        for job in (job for group in [*groups, ungrouped] for job in group.members(*WAITING)):
            if job.is_unwanted or job.is_overdue:
                job.state = "cancelled"
        if not any(group.end(ungrouped) for group in groups):
            return
