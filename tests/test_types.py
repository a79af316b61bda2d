import re
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support.processes import ROOT

USERS_CODE = """
from django_jobgroups import Job, current_job, hooks
from django_jobgroups.testing import enqueued

class TenantJob(Job):
    tenant: str

class Import(TenantJob):
    rows: list[int]
    dry_run: bool = False

    @hooks.before_job_attempt
    def prepare(self) -> None: ...

    def perform(self) -> int:
        return current_job().attempt + sum(self.rows)

class Forgetful(Job):
    pass

Import(tenant="acme", rows=[1]).enqueue(priority=1)
Import(tenant="acme", rows="1")  # arg-type
Import(rows=[1])  # call-arg
Import(tenant="acme", rows=[1], dryrun=True)  # call-arg
Import(tenant="acme", rows=[1]).enqueue(run_after=60)  # arg-type
Forgetful()  # abstract
enqueued(Import)[0].row  # attr-defined
"""


def test_the_package_declares_its_types():
    assert (files("django_jobgroups") / "py.typed").is_file()


@pytest.mark.slow
def test_mypy_catches_wrong_and_missing_arguments(tmp_path):
    (tmp_path / "shop.py").write_text(USERS_CODE)
    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "shop.py"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )

    found = re.findall(r"^shop.py:(\d+): error: .*\[([a-z-]+)\]$", mypy.stdout, re.MULTILINE)
    lines = enumerate(USERS_CODE.split("\n"), start=1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    assert found == expected, mypy.stdout + mypy.stderr
