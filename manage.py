#!/usr/bin/env python
"""Django's command line, for the example project."""

import os
import sys

from django.core.management import execute_from_command_line

from example_project.database import running_database
from example_project.localdb import LocalDatabaseError


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")
    try:
        with running_database():
            execute_from_command_line()
    except LocalDatabaseError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
