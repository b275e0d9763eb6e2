"""Chromium, and axe-core to judge a page with: `python -m tests.support.browser` installs that."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.support.node import CACHE, ensure_packages

AXE = CACHE / "axe/node_modules/axe-core/axe.min.js"
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium(home):
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        assert program, "Chromium is not installed"
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        with playwright.chromium.launch(executable_path=program, env=environment) as browser:
            yield browser


@contextlib.contextmanager
def opened(browser, path, **options):
    """At the end, the page must have made no request and raised no error or dialog."""
    troubles = []
    with browser.new_page(**options) as page:
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.goto(path.as_uri())
        yield page
    assert troubles == []


def violations(page):
    page.evaluate(AXE.read_text() + "; 0")
    found = page.evaluate("() => axe.run({preload: false})")["violations"]
    return [(each["id"], each["nodes"][0]["html"][:200]) for each in found]


if __name__ == "__main__":
    ensure_packages("axe", {"axe-core": "4.14.1"})
