"""Pruning a tree whose groups have different tenants, where a policy hides the others' rows."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from django_jobgroups.carriers import Carrier
from django_jobgroups.models import JobGroup
from tests.support.internals import prune_groups
from tests.support.servers import query
from tests.testapp.models import Upload


def current_tenant():
    return query("SELECT current_setting('app.tenant', true)")[0][0] or None


@contextmanager
def acting_for(name):
    earlier = current_tenant()
    query("SELECT set_config('app.tenant', %s, false)", name)
    try:
        yield
    finally:
        query("SELECT set_config('app.tenant', %s, false)", earlier)


tenant = Carrier("tenant", capture=current_tenant, enter=acting_for, is_tenant=True)


@pytest.fixture(autouse=True)
def policy(transactional_db, settings):
    settings.JOBGROUPS = {"CARRY": [f"{__name__}.tenant"], "KEEP_FINISHED": timedelta(0)}
    query(
        """ALTER TABLE testapp_upload ENABLE ROW LEVEL SECURITY,
               ADD tenant text DEFAULT current_setting('app.tenant', true);
           CREATE POLICY own ON testapp_upload USING (tenant = current_setting('app.tenant', true));
           CREATE ROLE bound_by_policy IN ROLE pg_read_all_data, pg_write_all_data;
           SET ROLE bound_by_policy"""
    )
    yield
    query(
        """RESET ROLE;
           DROP ROLE bound_by_policy;
           ALTER TABLE testapp_upload DISABLE ROW LEVEL SECURITY, DROP tenant CASCADE"""
    )


def tree_with_rows(key):
    with JobGroup.objects.open() as root:
        for name in ("acme", "globex"):
            with acting_for(name), JobGroup.objects.open(parent=root) as child:
                Upload.objects.create(**{key: child})
                JobGroup.objects.create(parent=child).mark_queueing_complete()
    assert root.wait(0)
    return set(JobGroup.objects.filter(pk=root.pk).with_descendants())


def test_each_group_is_pruned_as_its_own_tenant():
    tree_with_rows("set_null")
    needed = tree_with_rows("cascade") | tree_with_rows("loose_cascade")

    list(prune_groups())

    assert set(JobGroup.objects.all()) == needed
