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
@pytest.mark.timeout(300)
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
    # Two of the faults bring a group of their own.
    assert (figures["groups"], figures["faults"], figures["violations"]) == (92, 21, 0)
    assert figures["jobs succeeded"] > 1000
    assert figures["jobs that set session state"] > 50
    assert figures["jobs that timed out"] == 3
    assert figures["programs"] >= 8
    assert figures["jobs with a key"] > figures["jobs with a key and no group"] > 500
    assert min(figures[f"jobs with a key's {limit}"] for limit in ("concurrency", "rate")) > 150
    assert figures["ordered jobs"] > 100
    assert figures["ordered jobs under max_concurrency"] > 0
    assert figures["ordered jobs that failed"] > 0
    assert figures["snoozes of a whole key"] > 5
    # One of each is a fault's.
    assert min(figures[f"pauses of a {scope}"] for scope in ("queue", "key", "class")) > 1
    assert figures["claims under an override"] > 10

    assert figures["trees"] == 18
    assert figures["children completed"] > 30
    assert figures["children cancelled with their parents"] > 0
    assert figures["children that are later stages"] > 10
    assert figures["levels below a root at most"] == 3
    for kind in ("tree", "child"):
        assert min(figures[f"blocks of a {kind}"], figures[f"cancels of a {kind}"]) > 0
    assert figures["cancels that interrupt"] > 0
    assert figures["cancels of a running job"] > 3
    assert figures["atomic jobs stopped after their write"] > 0
    assert figures["jobs that resumed"] > 5
    assert figures["jobs that expired"] > 10
    assert figures["jobs claimed before their expiry"] > 0

    assert figures["batched jobs succeeded"] > 5000
    assert figures["schedules that fired"] == 4
    assert min(figures["slots fired"], figures["changes debounced"]) > 10
    assert figures["at_most_once jobs"] == 30
