"""Following the manual in a new project outside the checkout.

A `python` block that starts with a path is added to that file, an `sh` block is run, and a `text`
block must be in the output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from django.db import connection

from tests.support.processes import ROOT

HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", re.M | re.S)


def sections(page):
    """Each heading with the language and the text of the blocks under it."""
    found = {}
    for heading, language, text in HEADING_OR_BLOCK.findall((ROOT / page).read_text()):
        if heading:
            current = found.setdefault(heading, [])
        else:
            current.append((language, text))
    return found


def blocks(page, section=None):
    """The blocks of a page, or of several that are given as a tuple."""
    pages = page if isinstance(page, tuple) else [page]
    found = {heading: own for each in pages for heading, own in sections(each).items()}
    return found[section] if section else [block for each in found.values() for block in each]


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
