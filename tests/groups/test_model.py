"""Random operations on real trees of groups, held against a model of the promises.

For a longer search: ``MODEL_EXAMPLES=1000 pytest tests/groups/test_model.py --timeout=0``.
A failure's output has its seed and its steps.
"""

import os
from collections import Counter
from contextlib import suppress

import pytest
from django.db import connection, transaction

from tests.groups.world import NothingToDo, World

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "40"))
STEPS = 45

WEIGHTS = {
    "claim": 14,
    "succeed": 6,
    "succeed_atomically": 3,
    "fail": 6,
    "retry_later": 2,
    "hand_back": 2,
    "hand_back_unstarted": 1,
    "stop": 2,
    "save_checkpoint": 3,
    "enqueue": 3,
    "create": 5,
    "mark_queueing_complete": 3,
    "block": 2,
    "unblock": 3,
    "cancel": 2,
    "cancel_job": 2,
    "retry_failed": 3,
    "discard_failed": 1,
    "come_due": 2,
    "pass_time": 1,
}


def play(seed, seen):
    print("\nseed", seed)
    world = World(seed, seen)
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
def test_trees_of_groups_behave_like_the_model(capsys):
    seen = Counter()
    for seed in range(EXAMPLES):
        capsys.readouterr()  # Keep only the steps of the example that fails.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL jit = off")  # As the store does in its own transactions.
            play(seed, seen)
            transaction.set_rollback(True)
    assert len(+seen) == 9, seen
