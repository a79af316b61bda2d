"""Import this only while JobGroupsBackend is the default: other backends take no options."""

from tests.tasks.framework import task


@task(max_attempts=4)
def persistent():
    raise ValueError
