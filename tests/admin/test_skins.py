"""The pages under django-unfold, which replaces the admin's site and templates."""

from django.conf import settings
from playwright.sync_api import expect

from tests.admin.browser import chromium, new_tab
from tests.admin.pages import CONTROLS, GROUPS, JOBS, OVERVIEW, url_of
from tests.admin.scenes import Raise, drained, group_of, noops
from tests.support.servers import free_port, health
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop


def serve_with(manage, skin):
    port = free_port()
    changes = {"INSTALLED_APPS": [skin, *settings.INSTALLED_APPS], "ALLOWED_HOSTS": ["127.0.0.1"]}
    manage("runserver", f"127.0.0.1:{port}", "--noreload", "--insecure", settings=changes)
    eventually(lambda: health(port))
    return f"http://127.0.0.1:{port}"


def test_under_unfold(manage, operator):
    gone = Noop().enqueue()
    held, blocked = drained(Raise()), group_of(*noops(2), name="Links", blocked=True)
    address = serve_with(manage, "unfold")
    with chromium() as browser:
        tab = new_tab(browser, address, operator)
        history = "/admin/django_jobgroups/jobattempt/"
        for url in (OVERVIEW, CONTROLS, JOBS, history, url_of(held.failures().get()), url_of(gone)):
            assert tab.goto(url).status == 200, url

        tab.goto(GROUPS)
        tab.get_by_role("row").filter(has_text="Links").get_by_role("checkbox").check()
        tab.locator("select[name=action]").select_option("unblock")
        tab.get_by_role("button", name="Run").click()
        expect(tab.get_by_text(f"Unblocked “Links #{blocked.pk}”.")).to_be_visible()

        tab.goto(url_of(held))
        tab.get_by_role("button", name="Cancel group").click()
        expect(tab.get_by_role("heading", name=f"Cancel “Products #{held.pk}”?")).to_be_visible()
        tab.get_by_role("button", name="Yes").click()
        expect(tab.get_by_text("Cancelled: By operator")).to_be_visible()
