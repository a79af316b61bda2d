"""The imports page in Chromium, as `demo --admin` serves it with an import that is blocked."""

import pytest
from playwright.sync_api import expect

from tests.admin.browser import chromium
from tests.example.test_demo import CATALOG, read_invitation


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "office.csv"
    file.write_text(CATALOG, encoding="utf-8")
    return file


@pytest.fixture
def tab(example, file):
    errors = []
    with chromium() as browser, example.start("manage.py", "demo", "--admin", file) as demo:
        shown = read_invitation(demo)
        with browser.new_context(base_url=shown["Imports"]) as context:
            tab = context.new_page()
            tab.on("pageerror", errors.append)
            tab.goto("/")
            tab.get_by_label("Username").fill(shown["Username"])
            tab.get_by_label("Password").fill(shown["Password"])
            tab.get_by_role("button", name="Log in").click()
            expect(tab.get_by_text("0 of 3 jobs")).to_be_visible()
            yield tab
    assert not errors


def test_updates_keep_the_focus_on_a_button_that_still_works(example, file, tab):
    blocked = tab.locator("#import-1")
    cancel = blocked.get_by_role("button", name="Cancel office.csv")
    cancel.focus()

    example.manage("import_catalog", "office", file)

    expect(tab.get_by_role("heading", level=2)).to_contain_text(["completed", "waiting"])
    expect(tab.get_by_text("office.csv is imported")).to_be_visible()
    expect(cancel).to_be_focused()

    tab.keyboard.press("Enter")

    expect(blocked).to_contain_text("cancelled")
    expect(blocked).to_be_focused()


def test_the_focus_stays_with_an_import_that_ends_after_a_failed_update(tab):
    section = tab.get_by_role("region", name="office.csv")
    section.get_by_role("button").focus()
    with tab.expect_event("requestfailed"):
        tab.route("/", lambda route: route.abort(), times=1)

    admin = tab.context.new_page()
    admin.goto("/admin/django_jobgroups/jobgroup/")
    admin.locator("#action-toggle").check()
    admin.locator("select[name=action]").select_option("unblock")
    admin.locator("button[name=index]").click()
    tab.bring_to_front()

    expect(section).to_contain_text("completed")
    expect(section).to_contain_text("3 of 3 jobs")
    expect(section.get_by_role("button")).to_have_count(0)
    expect(section).to_be_focused()
    expect(tab.locator("[data-unfinished]")).to_have_count(0)


def test_the_page_asks_for_a_login_that_has_ended(tab):
    tab.context.clear_cookies()

    expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
