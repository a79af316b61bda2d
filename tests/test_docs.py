"""Follow the README and the tutorial in a new project outside the checkout.

A `python` block that starts with a path is added to that file, an `sh` block is run, and a `text`
block must be in the output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.db import connection

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


class Project:
    def __init__(self, folder, database):
        server = connection.settings_dict
        self.folder, self.output = folder, ""
        self.env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PGDATABASE": database,
            "PGHOST": server["OPTIONS"].get("host", server["HOST"]),
            **{f"PG{name}": str(server[name]) for name in ("PORT", "USER", "PASSWORD")},
        }
        self.env.pop("DJANGO_SETTINGS_MODULE", None)

    def follow(self, steps):
        for language, text in steps:
            if language == "python":
                with (self.folder / text.split()[1]).open("a") as file:
                    file.write(text)
            elif language == "sh":
                self.run(text)
            elif language == "text":
                assert text in self.output

    def run(self, script):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        self.output = done.stdout + done.stderr


@pytest.fixture
def project(transactional_db, tmp_path):
    name = f"{connection.settings_dict['NAME']}_docs"
    with connection.cursor() as cursor:
        cursor.execute(f'CREATE DATABASE "{name}"')
        yield Project(tmp_path, name)
        cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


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
    project.run(VISIT_THE_ADMIN)
    assert "True True True" in project.output


def test_the_tutorial(project):
    project.follow(blocks("docs/tutorial.md"))
    assert "Ran 1 test" in project.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
