from tests.support.internals import Scheduler


def fire():
    """Fire all that is due, which can take several of the scheduler's time slices."""
    scheduler = Scheduler()
    while scheduler.fire_due() == 0:
        pass
