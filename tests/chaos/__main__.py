import logging
import os
import shutil
import signal
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import django
from django.core.management import call_command

from example_project.localdb import Cluster
from tests import chaos
from tests.chaos import pgbouncer


def main() -> int:
    parser = ArgumentParser(prog="python -m tests.chaos", description=chaos.__doc__)
    parser.add_argument("--seed", type=int, required=True, help="Fixes the jobs and the faults.")
    parser.add_argument("--rounds", type=int, default=6, help="Each has 90 groups and each fault.")
    options = parser.parse_args()
    if not pgbouncer.PROGRAM:
        parser.error("PgBouncer is not installed.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logs = Path(tempfile.mkdtemp(prefix="chaos-"))

    # Always a private server, as it will be crashed. The machine is not, so fsync adds nothing.
    with Cluster.temporary(fsync="off") as cluster:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.chaos.settings",
            CHAOS_DATABASE_URL=cluster.url,
            CHAOS_FOLDER=str(logs),
        )
        django.setup()
        logging.basicConfig(filename=logs / "application.log")
        call_command("migrate", run_syncdb=True, verbosity=0)

        from tests.chaos.run import run

        violations = run(cluster, seed=options.seed, rounds=options.rounds)
    if violations:
        print(f"The logs are in {logs}.")
        return 1
    shutil.rmtree(logs)
    return 0


sys.exit(main())
