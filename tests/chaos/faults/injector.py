"""Dealing the faults out to the workers, and taking their steps."""

import itertools
import time
from collections import Counter
from random import Random

from django_jobgroups.models import JobRecord
from tests.chaos.faults import KINDS
from tests.chaos.faults.steps import Scene, Steps
from tests.chaos.fleet import SHARED_QUEUES, Worker


class Injector:
    def __init__(self, scene: Scene) -> None:
        self.counts: Counter[str] = Counter()
        self._scene = scene
        self._under_way: dict[Worker, tuple[float, Steps]] = {}
        self._calm_since = dict.fromkeys(scene.fleet.workers, 0.0)
        # Shuffled rounds, so that even a short run meets every kind. They have dice of their own,
        # as the others are thrown in an order that depends on timing.
        dice = Random(scene.dice.random())
        self._deck = itertools.chain.from_iterable(
            dice.sample(KINDS, len(KINDS)) for _ in itertools.count()
        )

    def is_ready(self) -> bool:
        return bool(self._candidates())

    def inject(self) -> bool:
        """Begin the next fault, unless it has to wait for a worker with something to lose."""
        has_work = JobRecord.objects.filter(state="ready", queue__in=SHARED_QUEUES).exists()
        able = [worker for worker in self._candidates() if worker.is_busy() or not has_work]
        if not able:
            return False
        worker, fault = self._scene.dice.choice(able), next(self._deck)
        self.counts[fault.__name__.replace("_", " ")] += 1
        self._under_way[worker] = (0, fault(self._scene, worker))
        self.tend()
        return True

    def tend(self) -> None:
        """Take the steps that are due."""
        for worker, (due_at, steps) in list(self._under_way.items()):
            if due_at <= time.monotonic():
                if (seconds := next(steps, None)) is None:
                    del self._under_way[worker]
                    self._calm_since[worker] = time.monotonic()
                else:
                    self._under_way[worker] = (time.monotonic() + seconds, steps)
        self._scene.fleet.tend()

    def is_calm(self) -> bool:
        return not self._under_way

    def close(self) -> None:
        for _, steps in self._under_way.values():
            steps.close()

    def _candidates(self) -> list[Worker]:
        """Those that have worked since their last fault, unless any may have stalled."""
        workers = self._scene.fleet.workers
        if any(worker.liveness.is_in_doubt() for worker in workers):
            return []
        calm = [worker for worker in workers if worker not in self._under_way]
        return [worker for worker in calm if worker.liveness.proven_at > self._calm_since[worker]]
