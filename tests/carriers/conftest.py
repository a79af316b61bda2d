import pytest

from tests.carriers import samples


@pytest.fixture
def carry(settings):
    def carry(*names, **more):
        settings.JOBGROUPS = {"CARRY": [f"{samples.__name__}.{name}" for name in names], **more}

    return carry
