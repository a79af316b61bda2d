"""Permissions, odd input, escaping and the number of queries, for all pages."""

from datetime import timedelta

import psycopg
import pytest
from django.db.models.signals import post_init

from django_jobgroups.models import JobGroup, JobRecord
from tests.admin.pages import GROUPS, JOBS, OVERVIEW, Page, history, url_of
from tests.admin.scenes import Raise, drained, group_of, noops, register_worker, start_jobs
from tests.testapp.jobs import Noop

VIEW = ("view_jobgroup", "view_jobrecord")
PERMISSIONS = {
    (GROUPS, "block"): "block_jobgroup",
    (GROUPS, "unblock"): "unblock_jobgroup",
    (GROUPS, "cancel"): "cancel_jobgroup",
    (GROUPS, "retry_failed"): "retry_failed_jobgroup",
    (GROUPS, "discard_failed"): "discard_failed_jobgroup",
    (GROUPS, "delete_selected"): "delete_jobgroup",
    (JOBS, "retry"): "retry_jobrecord",
    (JOBS, "run_now"): "run_now_jobrecord",
    (JOBS, "delete_selected"): "delete_jobrecord",
}


def everything():
    return [list(model.objects.order_by("pk").values()) for model in (JobGroup, JobRecord)]


def post(client, url, follow=False, **data):
    client.get("/admin/")
    token = client.cookies["csrftoken"].value
    return client.post(url, {"csrfmiddlewaretoken": token, **data}, follow=follow)


def target_for(url, action):
    if url == JOBS:
        later = timedelta(days=1)
        return (
            Noop().enqueue(run_after=later)
            if action == "run_now"
            else drained(Raise()).failures()[0]
        )
    if action == "delete_selected":
        return drained()
    return group_of(*noops(1), blocked=True) if action == "unblock" else drained(Raise())


@pytest.mark.parametrize(("url", "action"), PERMISSIONS)
def test_each_action_needs_its_own_permission_a_post_and_a_csrf_token(log_in, url, action):
    target, needed = target_for(url, action), PERMISSIONS[url, action]
    order = {"action": action, "_selected_action": target.pk, "post": "yes"}
    allowed = log_in(*VIEW, needed)
    refused = log_in(*VIEW, *set(PERMISSIONS.values()) - {needed})
    before = everything()

    for address in (url, url_of(target)):
        assert post(refused, address, **order).status_code == 403
        assert allowed.post(address, order).status_code == 403
    allowed.get(url_of(target), order)
    allowed.get(url_of(target, "delete"), order)
    assert everything() == before

    answer = Page(allowed, post(allowed, url, follow=True, **order))
    if "shown" in answer.forms[-1].hidden:
        answer.confirm()
    assert everything() != before
    assert [object_id for object_id, _ in history()] == [str(target.pk)]


def test_a_viewer_is_offered_nothing(log_in, visit):
    group, viewer = drained(Raise()), log_in(*VIEW)
    job = group.failures().get()
    for url in (GROUPS, JOBS, OVERVIEW, url_of(group), url_of(job)):
        assert 'name="action"' not in visit(url, viewer).html
    for obj in (group, job):
        assert post(viewer, url_of(obj, "delete"), post="yes").status_code == 403


def test_pages_need_their_view_permission(log_in, visit):
    group = drained(Raise(message="Customer 17 has no card"))
    outsider, group_viewer = log_in("view_user"), log_in("view_jobgroup")
    for url in (GROUPS, JOBS, OVERVIEW, url_of(group), f"{GROUPS}0/change/"):
        assert outsider.get(url).status_code == 403
    assert group_viewer.get(url_of(group.failures().get())).status_code == 403
    assert "Customer 17" not in visit(url_of(group), group_viewer).text


def test_not_even_a_superuser_adds_or_edits(operator):
    group = drained(Raise())
    before = everything()
    for url in (f"{GROUPS}add/", f"{JOBS}add/", url_of(group), url_of(group.failures().get())):
        assert post(operator, url, name="x", arguments="{}", _save="1").status_code == 403
    assert everything() == before


def test_users_text_stays_text_and_nothing_is_inline(visit):
    text = '"><marquee>%s {0}'
    earlier = drained(name=text)
    group = drained(Raise(message=text, extra={text: text}), name=text, key=text, after=[earlier])
    later = group_of(*noops(1), name=text, after=[group])
    JobRecord.objects.update(name=text, error_type=text, queue=text)
    Noop().enqueue(queue=text)
    start_jobs(1, register_worker(text, host=text), text)

    pages = [visit(url) for url in (GROUPS, JOBS, OVERVIEW, url_of(group), url_of(later))]
    pages += [visit(url_of(group.failures().get()))]
    pages += [pages[3].press("discard_failed", text), pages[3].press("cancel")]
    pages += [pages[-1].confirm(reason=text)]
    pages += [pages[-1].press("retry_failed"), visit(url_of(group, "history"))]

    for page in pages:
        assert text in page.text
        for tag, attributes in page.elements:
            assert tag not in ("marquee", "style")
            assert tag != "script" or attributes["src"].startswith("/")
            assert not [name for name in attributes if name == "style" or name.startswith("on")]


def test_odd_addresses_get_an_answer(operator):
    group = group_of(*noops(1))
    assert (
        post(operator, url_of(group), action="discard_failed", error_type="\0").status_code == 200
    )
    for value in ("%00", "9" * 30, "-1", "%C2%B2", "x", ""):
        urls = [f"{GROUPS}?{name}={value}" for name in ("q", "state", "p", "o")]
        urls += [f"{JOBS}?{name}={value}" for name in ("q", "state", "queue", "group", "p", "o")]
        for url in [*urls, f"{GROUPS}{value or 0}/change/", f"{JOBS}{value or 0}/delete/"]:
            assert operator.get(url).status_code in (200, 302), url
    assert post(operator, GROUPS, action="block", _selected_action="x").status_code == 400


def test_numbers_in_addresses_and_drawings_are_not_localised(visit, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    group = JobGroup(pk=1_234_567, name="Products")
    group.save()
    group.enqueue_many(noops(1000))

    page = visit(url_of(group))

    assert f"{JOBS}?group=1234567" in page.links
    assert 'width="100.00%"' in page.html
    assert "1.000 pending" in page.text
    page.press("cancel").confirm()
    assert not group.members().exists()


def test_a_refresh_leaves_messages_for_the_next_page(operator, visit):
    group = group_of(*noops(1))
    post(operator, url_of(group), action="block")
    for url in (url_of(group), GROUPS, OVERVIEW):
        Page(operator, operator.get(url, headers={"X-Jobgroups-Refresh": "1"}))
    assert f"Blocked “Products #{group.pk}”." in visit(url_of(group)).text


def test_queries_and_loaded_jobs_do_not_grow_with_the_data(visit, monkeypatch, connect):
    statements, loaded = [], []
    execute = psycopg.Cursor.execute

    def counted(cursor, query, *args, **kwargs):
        statements.append(query)
        return execute(cursor, query, *args, **kwargs)

    monkeypatch.setattr(psycopg.Cursor, "execute", counted)
    connect(post_init, lambda instance, **_: loaded.append(instance), sender=JobRecord)

    def cost_of_pages(size):
        earlier = [drained(Raise(), failure_policy="continue") for _ in range(size)]
        ended = drained(*[Raise()] * size, failure_policy="continue")
        group = drained(*[Raise(), Raise(lookup=True)] * size, after=earlier)
        group_of(*noops(size), after=[group])
        group_of(*noops(size))
        for _ in range(size):
            start_jobs(1, register_worker())
        page, costs = visit(url_of(group)), []
        for step in (
            *(lambda url=url: visit(url) for url in (GROUPS, OVERVIEW, url_of(group))),
            lambda: visit(url_of(ended, "delete")),
            lambda: page.press("cancel"),
            lambda: page.press("discard_failed"),
        ):
            statements.clear(), loaded.clear()
            step()
            assert statements
            assert not loaded
            costs.append(len(statements))
        statements.clear()
        visit(JOBS).press("delete_selected")
        return [*costs, len(statements)]

    assert cost_of_pages(1) == cost_of_pages(6)
