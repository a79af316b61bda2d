import pytest
from django.test import Client
from django.urls import reverse

from django_jobgroups.testing import drain
from example_project.catalog.importing import start_import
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

    assert before.count("0 of 1 job") == after.count("1 of 1 job") == 3
    assert cancel_url(catalog_import) in before
    assert cancel_url(catalog_import) not in after
    assert "office.csv is imported" in after


def test_more_imports_take_no_more_queries(browser, acme, django_assert_num_queries):
    for _ in range(2):
        start_import(acme, "office.csv", [LAMP])
        with django_assert_num_queries(6):
            browser.get("/")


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
    assert [stage.state for stage in catalog_import.stages()] == ["cancelled"] * 3
    assert stored_catalog(acme) == []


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


def test_a_user_without_an_organization_is_refused(admin_client):
    assert admin_client.get("/").status_code == 403
