"""The README and the tutorial work as written, and the manual's links lead somewhere."""

import re

import pytest

from tests.support.manual import blocks
from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "example_project/README.md"])

VISIT_THE_ADMIN = """
python manage.py shell <<'END'
import re
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client

client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.create_superuser("admin"))
page = client.get("/admin/django_jobgroups/jobgroup/1/change/").content.decode()
files = re.findall(r'"/static/(django_jobgroups/[^"]+)"', page)
print("completed" in page.lower(), bool(files), all(map(finders.find, files)))
END
"""


def test_the_readme(project):
    start, settings, *_ = blocks("docs/tutorial.md")
    project.follow([start, ("python", settings[1].replace('"django_jobgroups", ', ""))])
    project.follow(blocks("README.md"))
    greetings = re.findall(r"Hello, Ada|Hello, Grace|All greeted", project.output)
    assert (len(greetings), greetings[-1]) == (3, "All greeted")
    assert "Welcome" in project.output
    project.run(VISIT_THE_ADMIN)
    assert "True True True" in project.output


def test_the_tutorial(project):
    project.follow(blocks("docs/tutorial.md"))
    assert "Ran 1 test" in project.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []
