"""What a job can leave in its thread that would break later jobs there."""

import sys

from django_jobgroups.compat import worker as compat


class ThreadState:
    """Create it in a new thread."""

    def __init__(self) -> None:
        self._hooks = sys.gettrace(), sys.getprofile()

    def is_spoiled(self) -> bool:
        """As by Playwright's sync driver, a debugger or a profiler that was never stopped."""
        return compat.has_running_loop() or self._hooks != (sys.gettrace(), sys.getprofile())
