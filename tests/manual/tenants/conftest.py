import pytest

from tests.manual.tenants.shop import JOBS, PAGE, PRODUCT
from tests.support.manual import blocks
from tests.upgrade.releases import SECOND


@pytest.fixture(params=["carriers", "released recipes", "switching"])
def way(request):
    """When switching, the released recipe enqueues, and a carrier runs the jobs."""
    return request.param


@pytest.fixture
def page(way, tmp_path_factory):
    if way == "carriers":
        return PAGE
    return SECOND.unpack("docs/tenants.md", tmp_path_factory.mktemp("released"))


@pytest.fixture
def shop(project, page):
    start, settings, *_ = blocks("docs/tutorial.md")
    project.follow([start, settings, ("python", PRODUCT), ("python", JOBS)])
    project.run("echo 'from django.apps import AppConfig' > shop/apps.py")
    project.follow(blocks(page, "Tenants"))
    return project
