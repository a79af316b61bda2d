"""The main flows in Chromium, against a real worker."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from django_jobgroups import controls
from django_jobgroups.models import JobGroup, Schedule
from tests.admin.browser import admin_server, chromium, new_tab
from tests.admin.pages import CONTROLS, GROUPS, HISTORY, JOBS, OVERVIEW, SCHEDULES, url_of
from tests.admin.scenes import group_of, noops
from tests.support.waiting import eventually
from tests.testapp.jobs import Fail, Gate, Note, open_gate, wait_at_gate
from tests.testapp.models import note, notes

OVERFLOWS = """() => [...document.querySelectorAll("html, .main, .results, .jg-scroll, .jg-button")]
                     .filter((box) => box.scrollWidth > box.clientWidth + 1).length"""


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
    place = row.get_by_role("checkbox").bounding_box()
    expect(row).not_to_contain_text("completed")
    open_gate()

    expect(row).to_contain_text("completed")
    expect(row).to_contain_text("10 succeeded")
    expect(row.get_by_role("checkbox")).to_be_checked()
    expect(row.get_by_role("checkbox")).to_be_focused()
    assert row.get_by_role("checkbox").bounding_box() == pytest.approx(place, abs=1)
    assert tab.evaluate("() => scrollY") > 0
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
    for url in (GROUPS, JOBS, OVERVIEW, HISTORY, url_of(group), url_of(job)):
        tab = open_tab(url, viewport={"width": 1280, "height": 800})
        assert tab.evaluate(OVERFLOWS) == 0, url


def test_ended_jobs_do_not_pile_up_under_the_pointer_and_nothing_moves_there(open_tab):
    group = group_of(*(Gate(label=str(n)) for n in range(9)), Fail(), max_concurrency=2)
    tab = open_tab(url_of(group), viewport={"width": 1280, "height": 900})
    rows = tab.locator("[data-live=running] tbody tr")
    expect(rows).to_have_count(2)
    first, second = (rows.nth(n).get_attribute("data-key") for n in range(2))
    button = tab.locator(f"[data-key='{second}'] button")
    link = tab.locator(f"[data-key='{first}'] a")
    button.hover()
    link.focus()
    place, address = button.bounding_box(), link.get_attribute("href")
    for number in range(8):
        open_gate(str(number))
        expect(tab.get_by_text(f"{number + 1} succeeded")).to_be_visible()
        assert rows.count() <= 4
    expect(tab.get_by_role("heading", name="Failures")).to_be_visible()
    assert button.bounding_box() == pytest.approx(place, abs=1)
    expect(button).to_be_disabled()
    assert tab.evaluate("() => document.activeElement.getAttribute('href')") == address
    tab.mouse.move(0, 0)
    link.blur()
    expect(rows).to_have_count(1)
    open_gate("8")


def test_on_a_phone_nothing_scrolls_sideways_and_the_filters_are_near(open_tab):
    with JobGroup.objects.open(name="Import of the autumn catalog") as root:
        group_of(Fail(), Gate(), *noops(60), parent=root, max_concurrency=1)
    wait_at_gate()
    job = root.failures().get()
    controls.pause(key="tenant:1", reason="A reason that takes quite a few words to give")
    controls.set_limit(key="tenant:1", concurrency=5)
    schedule = Schedule.objects.create(name="nightly", job=job.name, cron="@daily")
    lists = GROUPS, JOBS, OVERVIEW, CONTROLS, HISTORY, SCHEDULES
    tab = open_tab(GROUPS, viewport={"width": 390, "height": 800})
    for url in (*lists, url_of(root), url_of(job), url_of(schedule)):
        tab.goto(url)
        assert tab.evaluate(OVERFLOWS) == 0, url
    tab.goto(JOBS)
    assert tab.locator("#changelist-filter").bounding_box()["y"] < 800
    for _ in range(25):
        tab.keyboard.press("Tab")
        if tab.evaluate("() => document.activeElement.text") == "Failed":
            break
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(re.compile("state=failed"))
    open_gate()


def test_the_months_dates_stand_apart(open_tab):
    tab = open_tab(f"{OVERVIEW}?period=month", viewport={"width": 1280, "height": 800})
    boxes = [label.bounding_box() for label in tab.locator(".jg-chart:first-child .jg-x").all()]
    assert len(boxes) > 2
    assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))
