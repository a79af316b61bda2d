import graphlib
import re
import subprocess
import sys
import tarfile
import zipfile

import grimp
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


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(
        "django_jobgroups", exclude_type_checking_imports=True, cache_dir=None
    )
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("django_jobgroups.job.eligibility") < order.index("django_jobgroups.models")


@pytest.mark.parametrize("page", ["architecture", "internals"])
def test_the_contributors_pages_name_only_files_that_exist(page):
    named = re.findall(
        r"`([\w/]+\.(?:py|css)|[\w/]+/)`", (ROOT / f"docs/contributing/{page}.md").read_text()
    )
    package = ROOT / "django_jobgroups"
    assert [
        path for path in named if not ((ROOT / path).exists() or any(package.rglob(path)))
    ] == []
