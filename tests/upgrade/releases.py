"""The releases that users have, and running their code beside today's."""

import os
import subprocess
from typing import NamedTuple

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

from tests.support.processes import ROOT


class Release(NamedTuple):
    version: str
    commit: str
    migration: str

    def environment(self, folder):
        """For a process that imports this release's package, and today's tests."""
        self.unpack("django_jobgroups", folder)
        return {"PYTHONSAFEPATH": "1", "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}

    def unpack(self, path, folder):
        archive = ["git", "archive", self.commit, path]
        files = subprocess.run(archive, cwd=ROOT, capture_output=True)
        if files.returncode:
            pytest.skip("The release is not in this checkout's history.")
        subprocess.run(["tar", "x"], input=files.stdout, cwd=folder, check=True)
        return folder / path


RELEASES = [Release("0.1.0", "be29d86", "0001"), Release("0.2.0", "f3d4e01", "0010")]
FIRST, SECOND = RELEASES

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)


def migrate(*target):
    call_command("migrate", "django_jobgroups", *target, verbosity=0)


def done():
    """The labels of the jobs that have succeeded."""
    return set(Group.objects.values_list("name", flat=True))
