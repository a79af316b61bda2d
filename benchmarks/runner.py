"""Run each trial in a process and a database of its own, so that none inherits another's state."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import psycopg

from benchmarks import contenders, tally
from benchmarks.measure import PROJECT, Measure, Readings
from benchmarks.measures import MEASURES
from benchmarks.trial import Trial, TrialFailed


@dataclass(frozen=True)
class Runner:
    server_url: str
    server_log: Path
    scale: float
    verbose: bool

    def run(self, measure: Measure, case: str) -> Readings:
        with TemporaryDirectory(prefix="benchmark-") as folder:
            environment = os.environ | {
                "BENCHMARK_CONTENDER": PROJECT if case == measure.baseline else case,
                "BENCHMARK_DATABASE_URL": self._empty_database(),
                "BENCHMARK_FOLDER": folder,
                "BENCHMARK_SETTINGS": json.dumps(measure.settings),
            }
            arguments = [measure.name, case, str(self.scale), str(self.server_log)]
            output = Path(folder, "output")
            with output.open("w") as file:
                process = subprocess.run(
                    [sys.executable, "-m", __name__, *arguments],
                    env=environment,
                    stdout=file,
                    stderr=file,
                )
            if process.returncode:
                raise TrialFailed(output.read_text()[-6000:])
            if self.verbose:
                print(output.read_text(), end="", file=sys.stderr)
            readings: Readings = json.loads(Path(folder, "readings").read_text())
            return readings

    def _empty_database(self) -> str:
        with psycopg.connect(self.server_url, autocommit=True) as server:
            server.execute("DROP DATABASE IF EXISTS benchmark WITH (FORCE)")
            server.execute("CREATE DATABASE benchmark")
            server.execute("CHECKPOINT")
            # The form of a socket's URL that psycopg and asyncpg both understand.
            address = {"host": server.info.host, "port": server.info.port, "user": server.info.user}
        return f"postgresql:///benchmark?{urlencode(address)}"


def run_here(measure: Measure, case: str, scale: float, server_log: Path) -> Readings:
    with ExitStack() as cleanup:
        url = os.environ["BENCHMARK_DATABASE_URL"]
        database = cleanup.enter_context(psycopg.connect(url, autocommit=True))
        contender = contenders.load(os.environ["BENCHMARK_CONTENDER"])(database, cleanup)
        contender.install()
        trial = Trial(
            contender=contender,
            database=database,
            tally=tally.shared(),
            server_log=server_log,
            scale=scale,
            is_baseline=case == measure.baseline,
            cleanup=cleanup,
        )
        cleanup.callback(trial.stop_workers)
        readings = measure.procedure(trial)
    trial.check()
    return readings


if __name__ == "__main__":
    name, case, scale, server_log = sys.argv[1:]
    readings = run_here(MEASURES[name], case, float(scale), Path(server_log))
    Path(os.environ["BENCHMARK_FOLDER"], "readings").write_text(json.dumps(readings))
