"""Chromium on the admin, which is served on loopback under a strict CSP."""

import os
import shutil
from contextlib import contextmanager

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.db import connections
from django.test import modify_settings
from django.test.testcases import LiveServerThread
from playwright.sync_api import expect, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def strict_csp(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


@contextmanager
def admin_server():
    with modify_settings(
        MIDDLEWARE={"append": f"{__name__}.strict_csp"}, ALLOWED_HOSTS={"append": "127.0.0.1"}
    ):
        server = LiveServerThread("127.0.0.1", StaticFilesHandler)
        server.start()
        server.is_ready.wait()
        try:
            assert server.error is None
            yield f"http://127.0.0.1:{server.port}"
        finally:
            server.terminate()


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH.")
    expect.set_options(timeout=30_000)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright runs an event loop in this thread, which Django takes for async code.
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        with playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
            try:
                yield browser
            finally:
                connections.close_all()


def new_tab(browser, address, client, **options):
    """A tab that is logged in as the client is."""
    context = browser.new_context(base_url=address, **options)
    session = client.cookies["sessionid"].value
    context.add_cookies([{"name": "sessionid", "value": session, "url": address}])
    return context.new_page()
