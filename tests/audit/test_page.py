"""The HTML report, in a real browser."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from sandbox.record.rows import Change, Sample
from sandbox.report import page as page_module
from sandbox.report.reading import Reading
from tests.audit.records import Recording, with_writes
from tests.support.host import write

MARKUP = "<img src=x onerror=alert(1)></script><!--\"'&amp;"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    environment = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.environ["PATH"]}
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        assert program, "Chromium is not installed"
        with playwright.chromium.launch(executable_path=program, env=environment) as browser:
            yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a recording's page. At the end, it must have made no request and raised no error or dialog."""
    troubles, path = [], tmp_path / "report.html"
    with browser.new_page() as page:
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())

        def open_page(recording, patches=()):
            with contextlib.closing(Reading(recording.folder)) as reading:
                path.write_text("".join(page_module.render_page(reading, patches)))
            page.goto(path.as_uri())
            return page

        yield open_page
    assert troubles == []


@pytest.fixture
def build(host):
    recording = Recording(host)
    make = recording.exec("make")
    recording.file("write", "built.o", by=recording.exec("cc", parent=make))
    curl = recording.exec("curl")
    recording.add("network", "connect", "blocked", curl, host="paste.example", port=443, rule="not listed")
    recording.writer.sample(Sample(recording.now, 0.0003, 42_000_000, 3))
    return recording.end([Change("built.o", "created", "file", recording.seq(make))])


def test_markup_in_every_field_stays_text(host, visit):
    recording = Recording(host, [MARKUP], name=MARKUP)
    actor = recording.exec(MARKUP, "\udcff\u202e")
    recording.file("write", MARKUP, "blocked", actor, rule=MARKUP)
    recording.add("network", "connect", "blocked", actor, host=MARKUP, port=1, rule=MARKUP, allow=MARKUP)
    recording.add("session", "gap", missed=MARKUP, count=None)
    change = Change(f"{MARKUP}\udcff", "renamed", "file", recording.seq(actor), origin=MARKUP)
    page = visit(recording.end([change], "failed", message=MARKUP), [(change, f"@@\n+{MARKUP}\udcff\n")])
    page.click("summary")
    page.locator("#attention button").first.click()
    for part in ("#attention", "pre .good", "#hosts", "#detail", "#list"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("#tree")).to_contain_text("\\xff\\u202e")
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 3


def test_the_keyboard_folds_the_tree_and_chooses_a_command(build, visit):
    page = visit(build)
    page.locator("#attention button").last.focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail")).to_contain_text("built.o")
    expect(page.locator("#detail")).not_to_contain_text("paste.example")
    compiler = page.locator("#tree").get_by_text("cc", exact=True)
    expect(compiler).to_be_visible()
    for key in ("ArrowLeft", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(compiler).to_be_hidden()
    expect(page.locator("#detail")).to_contain_text("paste.example:443")


def test_search_narrows_every_list(build, visit):
    page = visit(build)
    page.keyboard.press("/")
    page.keyboard.type("PASTE")
    expect(page.locator("#list tr")).to_have_count(1)
    expect(page.locator("#changes details")).to_be_hidden()
    page.click("#list button.link")
    expect(page.locator("#tree [aria-current]")).to_have_text("curl")


def test_the_timeline_leads_to_the_events_and_plots_memory(build, visit):
    page = visit(build)
    assert page.get_by_label("Memory: peak 42 MB").locator("polygon").count() == 1
    page.get_by_label("Blocked: 1").click(position={"x": 1, "y": 1})
    expect(page.locator("#list tr")).to_have_count(1)


def test_light_and_dark_follow_the_system_and_the_button(build, visit):
    page = visit(build)

    def is_light():
        return page.evaluate("() => getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"

    for scheme in ("light", "dark"):
        page.reload()
        page.emulate_media(color_scheme=scheme)
        assert is_light() == (scheme == "light")
        page.click("#theme")
        assert is_light() == (scheme == "dark")


def test_100000_events_are_all_searched_but_few_are_drawn(host, visit):
    recording = Recording(host)
    for number in range(20_000):
        actor = recording.exec("job", str(number))
        for part in range(4):
            recording.file("write", f"{number}/part-{part}", by=actor)
    page = visit(recording.end())
    page.fill("#search", "19999/part-3")
    expect(page.locator("#count")).to_have_text("1 of 100,003")
    page.click("#list button.link")
    expect(page.locator("#tree [aria-current]")).to_have_text("job 19999")
    assert page.locator("*").count() < 2000


def test_past_its_limit_the_page_says_so_and_keeps_refusals(host, visit, monkeypatch):
    monkeypatch.setitem(page_module.EVENTS_OF_A_LANE, "file", 5)
    recording = Recording(host)
    for number in range(50):
        recording.file("write", str(number))
    recording.file("write", "/refused", "blocked", rule="outside the project")
    page = visit(recording.end())
    expect(page.locator("#count")).to_contain_text("45 more are only in")
    expect(page.locator("#list")).to_contain_text("/refused")


def test_the_page_is_never_written_through_a_planted_link_or_into_a_fifo(host):
    canary = write(host.home / "precious/report.html", "alive")
    with_writes(host, 1)
    (host.project / "link.html").symlink_to(canary)
    (host.project / "out").symlink_to(canary.parent)
    os.link(canary, host.project / "hard.html")
    os.mkfifo(host.project / "fifo.html")
    for name in ("link.html", "hard.html", "fifo.html"):
        host.sandbox("report", "--html", name, check=True)
        assert "<h1>sh exited 0" in (host.project / name).read_text()
    assert (
        "links in the project are not followed"
        in host.sandbox("report", "--html", "out/report.html", refused=True).stderr
    )
    (host.home / "shortcut").symlink_to(host.project)
    assert (
        host.sandbox("report", "--html", host.home / "shortcut/out/report.html", refused=True).returncode
        == 125
    )
    assert canary.read_text() == "alive"


def test_a_long_error_leaves_the_hosts_name_on_one_line(host, visit):
    recording, error = Recording(host), "certificate verify failed: " + "unable to get the issuer " * 8
    fields = {"host": "models.example.net", "port": 443, "rule": "listed", "error": error + MARKUP}
    recording.add("network", "connect", "failed", recording.root, **fields)
    page = visit(recording.end())
    page.set_viewport_size({"width": 700, "height": 900})
    assert page.locator("#hosts code").evaluate("name => name.getClientRects().length") == 1
    for section in ("#hosts", "#events"):
        expect(page.locator(section)).to_contain_text(f"failed: {error}{MARKUP}")
