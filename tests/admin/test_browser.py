"""The main flows in Chromium, against a real worker."""

import pytest
from playwright.sync_api import expect

from tests.admin.browser import admin_server, chromium, new_tab
from tests.admin.pages import GROUPS, JOBS, OVERVIEW, url_of
from tests.admin.scenes import group_of, noops
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Gate, Note, open_gate, wait_at_gate
from tests.testapp.models import note, notes


@pytest.fixture
def open_tab(operator, jobworker):
    problems = []

    def record(message):
        if message.type == "error" and "favicon" not in message.location["url"]:
            problems.append(message.text)

    with chromium() as browser, admin_server() as address:
        jobworker()

        def open_tab(url, **options):
            tab = new_tab(browser, address, operator, **options)
            tab.on("console", record)
            tab.on("pageerror", problems.append)
            tab.goto(url)
            return tab

        yield open_tab
        for context in browser.contexts:
            context.close()
    assert not problems


def test_unblock_and_watch_it_finish_without_losing_the_selection_or_the_place(open_tab):
    # Mid-page: at the very end, a row that gets shorter would shorten the scroll range.
    for _ in range(10):
        group_of(name="Older", blocked=True)
    group = group_of(Gate(), *noops(9), blocked=True)
    for _ in range(15):
        group_of(name="Newer", blocked=True)
    tab = open_tab(GROUPS, viewport={"width": 1200, "height": 500})
    row = tab.get_by_role("row").filter(has_text="Products")

    row.get_by_role("checkbox").check()
    tab.get_by_label("Action:").select_option("unblock")
    tab.locator("button[name=index]").click()
    expect(tab.get_by_text(f"Unblocked “Products #{group.pk}”.")).to_be_visible()
    wait_at_gate()
    row.get_by_role("checkbox").check()
    scrolled_to = tab.evaluate("() => scrollY")
    expect(row).not_to_contain_text("completed")
    open_gate()

    expect(row).to_contain_text("completed")
    expect(row).to_contain_text("10 succeeded")
    expect(row.get_by_role("checkbox")).to_be_checked()
    expect(row.get_by_role("checkbox")).to_be_focused()
    assert tab.evaluate("() => scrollY") == scrolled_to > 0
    assert group.wait(0)


def test_retry_a_failure_that_appears_while_the_page_is_open(open_tab):
    group = group_of(Fail(label="no price"), blocked=True, on_completion_job=Note(label="done"))
    tab = open_tab(url_of(group))
    group.unblock()

    expect(tab.get_by_text("1 failed job holds it")).to_be_visible()
    note("mended")
    tab.get_by_role("row").filter(has_text="no price").get_by_role("button", name="Retry").click()

    expect(tab.get_by_text("Completed.")).to_be_visible()
    expect(tab.get_by_role("button", name="Cancel group")).to_have_count(0)
    assert notes("no price")


def test_cancel_without_javascript(open_tab):
    group = group_of(Gate(), *noops(4), max_concurrency=1)
    wait_at_gate()
    tab = open_tab(url_of(group), java_script_enabled=False)

    tab.get_by_role("button", name="Cancel group").click()
    expect(tab.get_by_text("4 waiting jobs will be discarded.")).to_be_visible()
    tab.get_by_label("Reason").fill("Wrong file")
    tab.get_by_role("button", name="Yes").click()
    expect(
        tab.get_by_text("it is being cancelled (Wrong file); 1 job is still running")
    ).to_be_visible()
    open_gate()

    assert group.wait(30)
    tab.reload()
    expect(tab.get_by_text("Cancelled: Wrong file")).to_be_visible()


def test_every_row_of_show_all_is_refreshed(open_tab):
    oldest = group_of(name="Oldest", blocked=True)
    for _ in range(55):
        group_of(blocked=True)
    tab = open_tab(f"{GROUPS}?all=")
    oldest.unblock()
    expect(tab.get_by_role("row").filter(has_text="Oldest")).to_contain_text("completed")


def test_a_refresh_that_hangs_is_noticed(open_tab):
    tab = open_tab(url_of(group_of(blocked=True)))
    tab.route("**/change/", lambda route: None)
    expect(tab.get_by_text("This page has stopped updating")).to_be_visible()


def test_no_button_moves_or_loses_the_focus_when_a_failure_arrives(open_tab):
    group = group_of(Gate(then="fail"), Gate(label="other"))
    tab = open_tab(url_of(group))
    block = tab.get_by_role("button", name="Block", exact=True)
    block.focus()
    place = block.bounding_box()
    open_gate("gate")
    expect(tab.get_by_role("button", name="Retry failed jobs")).to_be_visible()
    expect(block).to_be_focused()
    assert block.bounding_box() == place


def test_long_texts_push_nothing_off_a_laptops_screen(open_tab):
    long = "https://example.com/" + "x" * 200
    group = group_of(Fail(label=long), name="n" * 100, key="k" * 100, queue="q" * 40)
    job = eventually(group.failures().first)
    history = "/admin/django_jobgroups/jobattempt/"
    for url in (GROUPS, JOBS, OVERVIEW, history, url_of(group), url_of(job)):
        tab = open_tab(url, viewport={"width": 1280, "height": 800})
        overflows = tab.evaluate(
            """() => [...document.querySelectorAll("html, .main, .results, .jg-scroll")]
                     .filter((box) => box.scrollWidth > box.clientWidth + 1).length"""
        )
        assert overflows == 0, url
