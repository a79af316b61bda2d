"""Trouble with the database and the way to it."""

import time

from django.db import connection

from tests.chaos.faults.steps import Scene, Steps
from tests.chaos.fleet import Worker

SESSIONS = "FROM pg_stat_activity WHERE usename = 'worker'"

ONE_WAY_SECONDS = 0.04


def drop_connections(scene: Scene, _: Worker) -> Steps:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_terminate_backend(pid) {SESSIONS} AND random() < 0.5")
    yield 0.2


def restart_database(scene: Scene, _: Worker) -> Steps:
    with scene.fleet.excused():
        scene.cluster.restart("fast")
        connection.close()
    yield 0.2


def crash_database(scene: Scene, _: Worker) -> Steps:
    with scene.fleet.excused():
        scene.cluster.stop("immediate")
        time.sleep(scene.dice.choice([0, 0, 0, 2.5]))
        scene.cluster.start()
        connection.close()
    yield 0.2


def limit_connections(scene: Scene, _: Worker) -> Steps:
    """Take half of the workers' connections away, for longer than a job waits for one."""
    with scene.fleet.excused():
        with connection.cursor() as cursor:
            [count] = cursor.execute(f"SELECT count(*) {SESSIONS}").fetchone()
            cursor.execute(f"ALTER ROLE worker CONNECTION LIMIT {count // 2}")
            cursor.execute(
                f"""SELECT pg_terminate_backend(pid)
                    FROM (SELECT pid {SESSIONS} ORDER BY random() OFFSET {count // 2}) AS excess"""
            )
        yield scene.dice.uniform(2.5, 4)
        with connection.cursor() as cursor:
            cursor.execute("ALTER ROLE worker CONNECTION LIMIT -1")


def add_latency(scene: Scene, _: Worker) -> Steps:
    """For the worker behind the relay, whatever else befalls it."""
    scene.relay.delay = ONE_WAY_SECONDS
    yield scene.dice.uniform(3, 5)
    scene.relay.delay = 0
