import pytest

from django_jobgroups import signals


@pytest.fixture(autouse=True)
def real_commits(transactional_db):
    """Groups settle on commit, so these tests run outside a test transaction."""


@pytest.fixture
def ends(connect):
    """The ends of groups that this process announces, as (name, state)."""
    heard = []
    for signal in (signals.group_completed, signals.group_cancelled):
        connect(signal, lambda group, **kwargs: heard.append((group.name, group.state)))
    return heard
