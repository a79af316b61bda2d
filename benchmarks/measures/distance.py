"""Workers that are far from their database."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.jobs import Raise
from benchmarks.measure import Figure, Readings, at_least, measure
from benchmarks.measures.scale import drain_new_jobs
from benchmarks.trial import Trial
from django_jobgroups import enqueue_many
from django_jobgroups.models import JobRecord


@measure(Figure("rate", "jobs/s", [at_least(500)]), baseline="no distance", repeats=3)
def errors(trial: Trial) -> Readings:
    """Jobs that raise, 20 ms from the database."""
    if not trial.is_baseline:
        move_workers_away(trial, 0.02)
    numbers = trial.numbers(trial.scaled(4_000))
    enqueue_many(Raise(number=number) for number in numbers)
    trial.start_worker()
    trial.wait_for_runs(numbers)
    end = trial.wait_until(lambda: not JobRecord.objects.filter(attempts=0).exists(), 0.01)
    return {"rate": len(numbers) / (end - min(trial.tally.start_times(numbers)))}


@measure(Figure("rate", "jobs/s", [at_least(0.4, times="150 ms")]), baseline="150 ms")
def distant(trial: Trial) -> Readings:
    """Drain, sync no-op jobs, 300 ms from the database."""
    move_workers_away(trial, 0.15 if trial.is_baseline else 0.3)
    return {"rate": drain_new_jobs(trial, 40_000)}


def move_workers_away(trial: Trial, round_trip: float) -> None:
    server, folder = trial.database.info, os.environ["BENCHMARK_FOLDER"]
    own, servers = (Path(place, f".s.PGSQL.{server.port}") for place in (folder, server.host))
    command = [sys.executable, "-m", "benchmarks.relay", str(own), str(servers), str(round_trip)]
    relay = subprocess.Popen(command)
    trial.cleanup.callback(relay.kill)
    trial.cleanup.callback(trial.stop_workers)
    trial.wait_until(own.exists)
    address = urlencode({"host": folder, "port": server.port, "user": server.user})
    os.environ["BENCHMARK_DATABASE_URL"] = f"postgresql:///{server.dbname}?{address}"
