from contextlib import nullcontext

import pytest
from django.db import connection, transaction
from django.db.models import Func, TextField, Value

from django_jobgroups import status
from django_jobgroups.db import database
from django_jobgroups.models import JobGroup
from django_jobgroups.reports.status import having_status, snapshots

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(params=[False, True], ids=["client binding", "server binding"])
def binding(request, monkeypatch):
    connection.close()
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", request.param)
    monkeypatch.setitem(vars(connection.features), "uses_server_side_binding", request.param)
    yield
    connection.close()


@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_the_settings_last_for_the_query_alone(binding, block):
    group = JobGroup.objects.create(name="100%")
    work_mem = Func(Value("work_mem"), function="current_setting", output_field=TextField())
    query = JobGroup.objects.filter(name="100%").values_list("created_at", work_mem)

    with block():
        before = query.get()
        with database.orm_queries_under({"work_mem": "77MB"}):
            assert query.get() == (group.created_at, "77MB")
        assert query.get() == before


def test_the_server_compiles_no_query_for_a_status():
    group, plans = JobGroup.objects.create(), []
    token = group.token
    connection.connection.add_notice_handler(lambda notice: plans.append(notice.message_primary))
    with connection.cursor() as cursor:
        cursor.execute(
            "LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; "
            "SET auto_explain.log_level = notice; SET auto_explain.log_settings = on"
        )

    try:
        status(token)
        snapshots(JobGroup.objects.all())
        having_status("held")
    finally:
        connection.close()

    costly = [plan for plan in plans if "limit_ordered" in plan]
    assert {"jit = 'off'" in plan for plan in costly} == {True}
