"""Random operations on groups, limits and pauses, all at once, held against the promises.

For a longer search: ``MODEL_EXAMPLES=1000 pytest tests/model/test_model.py``.
A failure's output has its steps, and its seed for ``MODEL_SEED``.
"""

import os
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from math import inf

import pytest
from django.db import connection, transaction

from django_jobgroups.claiming import reservations
from tests.model.limited_world import LimitedWorld
from tests.model.world import NothingToDo

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "40"))
FIRST_SEED = int(os.environ.get("MODEL_SEED", "0"))
STEPS = 55
EVENTS = 18  # The rare cases that the worlds note. The test goes on until it has met them all.

WEIGHTS = {
    "claim": 7,
    "claim_all": 9,
    "succeed": 6,
    "succeed_atomically": 3,
    "fail": 7,
    "retry_later": 2,
    "hand_back": 2,
    "hand_back_unstarted": 3,
    "stop": 4,
    "save_checkpoint": 3,
    "enqueue": 3,
    "create": 8,
    "mark_queueing_complete": 3,
    "block": 2,
    "unblock": 3,
    "cancel": 2,
    "cancel_job": 2,
    "retry_failed": 5,
    "discard_failed": 1,
    "come_due": 2,
    "pass_time": 1,
    "fill_a_pipeline_backwards": 6,
    "enqueue_ungrouped": 7,
    "retry_ungrouped": 1,
    "snooze_a_key": 1,
    "pause": 2,
    "resume": 2,
    "set_limit": 1,
    "clear_limit": 1,
}


def play(seed, seen):
    print("\nseed", seed)
    world = LimitedWorld(seed, seen)
    for _ in range(world.dice.randint(1, 5)):
        with suppress(NothingToDo):
            world.step("create")
    # Each example leans its own way, so that rare operations also come in runs.
    weights = [weight * world.dice.choice([0.3, 1, 1, 3]) for weight in WEIGHTS.values()]
    steps = 0
    for operation in world.dice.choices([*WEIGHTS], weights, k=10 * STEPS):
        with suppress(NothingToDo):
            world.step(operation)
            if (steps := steps + 1) == STEPS:
                break
    world.wind_down()


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.timeout(0 if EXAMPLES > 100 else 600)
def test_all_features_together_behave_like_the_model(capsys, monkeypatch, settings):
    monkeypatch.setattr(reservations, "PATIENCE_SECONDS", inf)  # They go by the real clock.
    settings.JOBGROUPS = {"POLL_INTERVAL": timedelta(hours=1)}
    seen = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + 10 * EXAMPLES):
        if seed >= FIRST_SEED + EXAMPLES and len(+seen) == EVENTS:
            break
        capsys.readouterr()  # Keep only the steps of the example that fails.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL jit = off")  # As in the library's own transactions.
            play(seed, seen)
            transaction.set_rollback(True)
    assert len(+seen) == EVENTS, seen
