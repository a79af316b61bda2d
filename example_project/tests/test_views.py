import re
from unittest.mock import Mock

import pytest
from django.test import Client
from django.urls import reverse

from django_jobgroups import PermanentError
from django_jobgroups.testing import drain
from example_project.catalog.importing import start_import
from example_project.catalog.jobs import ImportProducts
from example_project.catalog.views import RECENT_IMPORTS
from example_project.tenants.models import Membership
from example_project.tests.catalogs import DESK, LAMP, stored_catalog


@pytest.fixture
def member(acme, django_user_model):
    user = django_user_model.objects.create_user("buyer")
    Membership.objects.create(user=user, organization=acme)
    return user


@pytest.fixture
def browser(client, member):
    client.force_login(member)
    return client


def cancel_url(catalog_import):
    return reverse("cancel-import", args=[catalog_import.pk])


def status_after_draining(catalog_import):
    drain()
    catalog_import.refresh_from_db()
    return catalog_import.status


def test_the_page_follows_an_import(browser, acme):
    catalog_import = start_import(acme, "office.csv", [DESK, LAMP])
    before = browser.get("/").text
    drain()
    after = browser.get("/").text

    assert "0 of 3 jobs" in before
    assert "3 of 3 jobs" in after
    assert cancel_url(catalog_import) in before
    assert cancel_url(catalog_import) not in after
    assert "office.csv is imported" in after


def test_each_import_takes_one_query(browser, acme, django_assert_num_queries):
    for count in (1, 2):
        start_import(acme, "office.csv", [LAMP])
        with django_assert_num_queries(6 + count):
            browser.get("/")


def test_the_page_follows_an_import_that_another_process_started(browser, acme, settings):
    own_key, settings.SECRET_KEY = settings.SECRET_KEY, "each process draws its own"
    catalog_import = start_import(acme, "office.csv", [LAMP])
    settings.SECRET_KEY = own_key

    page = browser.get("/").text

    assert "waiting, queued" in page
    assert cancel_url(catalog_import) in page


def test_an_import_that_a_failure_has_stopped_says_so(browser, acme, monkeypatch):
    monkeypatch.setattr(ImportProducts, "perform", Mock(side_effect=PermanentError))
    catalog_import = start_import(acme, "office.csv", [LAMP])
    drain(raise_errors=False)

    page = browser.get("/").text

    assert "failed, queued" in page
    assert cancel_url(catalog_import) in page


def test_a_file_name_stays_text(browser, acme):
    start_import(acme, "<script>.csv", [LAMP])
    drain()

    page = browser.get("/").text

    assert "&lt;script&gt;.csv" in page
    assert "<script>" not in page


def test_a_member_cancels_an_import(browser, acme):
    catalog_import = start_import(acme, "office.csv", [DESK, LAMP])

    browser.post(cancel_url(catalog_import))

    assert status_after_draining(catalog_import) == "cancelled"
    assert [stage.state for stage in catalog_import.group().children()] == ["cancelled"] * 3
    assert stored_catalog(acme) == []


def test_a_cancel_shows_before_any_worker_has_run(browser, acme):
    catalog_import = start_import(acme, "office.csv", [LAMP], blocked=True)

    page = browser.post(cancel_url(catalog_import), follow=True).text

    assert "cancelled, queued" in page
    assert cancel_url(catalog_import) not in page


def test_an_unfinished_import_stays_listed_behind_newer_ones(browser, acme):
    start_import(acme, "finished.csv", [LAMP])
    waiting = start_import(acme, "waiting.csv", [LAMP], blocked=True)
    for _ in range(RECENT_IMPORTS):
        start_import(acme, "newer.csv", [LAMP])
    drain()

    page = browser.get("/").text

    assert cancel_url(waiting) in page
    assert page.count("newer.csv\n") == RECENT_IMPORTS
    assert "finished.csv" not in page


def test_an_import_outlives_its_groups(browser, acme):
    catalog_import = start_import(acme, "office.csv", [LAMP])
    drain()
    catalog_import.group().delete()

    assert "completed, queued" in browser.post(cancel_url(catalog_import), follow=True).text


def test_the_page_has_no_reload_and_nothing_inline(browser, acme):
    start_import(acme, "office.csv", [LAMP])

    assert not re.search(r"http-equiv|<script(?![^>]* src=)| on\w+=|style=", browser.get("/").text)


def test_another_tenants_import_is_out_of_sight_and_reach(browser, globex):
    catalog_import = start_import(globex, "secret.csv", [LAMP])

    assert browser.post(cancel_url(catalog_import)).status_code == 404
    assert status_after_draining(catalog_import) == "completed"
    assert "secret.csv" not in browser.get("/").text


def test_cancelling_takes_a_post_with_a_csrf_token(member, acme):
    catalog_import = start_import(acme, "office.csv", [LAMP])
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(member)

    assert browser.get(cancel_url(catalog_import)).status_code == 405
    assert browser.post(cancel_url(catalog_import)).status_code == 403
    assert status_after_draining(catalog_import) == "completed"


def test_a_visitor_is_asked_to_log_in(client, acme):
    catalog_import = start_import(acme, "office.csv", [LAMP])

    assert "Log in" in client.get("/", follow=True).text
    assert client.post(cancel_url(catalog_import)).url.startswith(reverse("login"))
    assert status_after_draining(catalog_import) == "completed"


def test_a_user_without_an_organization_is_told_what_to_do_and_can_log_out(browser, member):
    member.membership.delete()

    response = browser.get("/")

    assert response.status_code == 403
    assert "Ask an administrator" in response.text
    assert f'action="{reverse("logout")}"' in response.text
    assert "Log in" in browser.post(reverse("logout"), follow=True).text


def test_an_administrator_without_an_organization_is_led_to_the_admin(admin_client):
    assert reverse("admin:tenants_membership_add") in admin_client.get("/").text
