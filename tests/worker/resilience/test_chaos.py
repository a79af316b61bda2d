import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.chaos import pgbouncer
from tests.support.processes import ROOT


@pytest.mark.skipif(not pgbouncer.PROGRAM, reason="PgBouncer is not installed.")
@pytest.mark.timeout(900)
def test_the_short_chaos_run_finds_no_violation():
    command = [sys.executable, "-m", "tests.chaos", "--seed=1", "--rounds=1"]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            report, _ = run.communicate()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)

    assert run.returncode == 0, report
    figures = {label: int(n.replace(",", "")) for n, label in re.findall(r"(\S+) (.+)", report)}
    # The run itself counts it as a violation if it has not caused all that coverage.py lists.
    assert (figures["faults"], figures["violations"]) == (21, 0)
    assert figures["groups"] >= 92  # Two of the faults bring a group of their own.
    assert figures["jobs that timed out"] == 3
    assert figures["programs"] >= 8
    assert figures["trees"] >= 18
    assert figures["at_most_once jobs"] >= 30
