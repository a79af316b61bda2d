import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.processes import ROOT


def build(source, target, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    [built] = folder.iterdir()
    return built


@pytest.mark.slow
def test_the_sdist_builds_a_wheel_of_the_whole_package_and_nothing_else(tmp_path):
    with tarfile.open(build(ROOT, "sdist", tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build(source, "wheel", tmp_path / "wheel")) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}

    files = (path for path in ROOT.glob("django_jobgroups/**/*") if path.is_file())
    assert shipped == {path.relative_to(ROOT).as_posix() for path in files if path.suffix != ".pyc"}
    assert "django_jobgroups/py.typed" in shipped
