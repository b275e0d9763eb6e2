"""The HTML report, in a real browser."""

import contextlib
import os
import re

import pytest
from playwright.sync_api import expect

from sandbox.record.rows import Change, Sample
from tests.audit.records import Recording, with_writes
from tests.support.browser import chromium, opened, violations
from tests.support.host import SANDBOX, write

MARKUP = "<img src=x onerror=alert(1)></script><!--\"'&amp;"
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def visit(host, browser):
    """Opens the latest session's page."""
    with contextlib.ExitStack() as pages:

        def open_page(**options):
            host.sandbox("report", "--html", path := host.root / "report.html", check=True)
            assert path.stat().st_size < 5_000_000
            return pages.enter_context(opened(browser, path, **options))

        yield open_page


@pytest.fixture
def build(host):
    recording = Recording(host)
    recording.add("session", "checkpoint", number=1, trigger="prompt", label="Build it")
    make = recording.exec("make")
    recording.file("write", "built.o", by=recording.exec("cc", "-o", "built.o", parent=make))
    recording.add("session", "checkpoint", number=2, trigger="prompt", label="Share the log")
    curl = recording.exec("curl", "--upload-file", "log")
    recording.add("network", "connect", "blocked", curl, host="paste.example", port=443, rule="not listed")
    for port, outcome in ((443, "done"), (8443, "failed")):
        fields = {"host": "two.example", "port": port, "rule": "listed", "error": "no route to " * 20}
        recording.add("network", "connect", outcome, curl, **fields)
    recording.writer.sample(Sample(recording.now, 0.0003, 42_000_000, 3))
    deep = "src/a_rather_long_package_name/and_one_more_below_it/module.py"
    return recording.end([Change(path, "created", "file", recording.seq(make)) for path in ("built.o", deep)])


def open_all(page):
    page.evaluate("() => document.querySelectorAll('details').forEach((each) => { each.open = true; })")


def test_source_diffs_come_first_and_read_with_scripts_off(host, visit):
    host.repository({"src/a.py": "old a\n", "z.py": "old z\n", "gone": "g\n"})
    many = "for n in $(seq 300); do echo $n > env/lib/$n.py; echo $n > new/data/$n; done"
    edits = "sed -i s/old/new/ src/a.py z.py; rm gone; echo kept > new/main.py; git add z.py"
    host.run(f"mkdir -p env/lib new/data; touch env/pyvenv.cfg; {many}; {edits}", check=True)
    page = visit(java_script_enabled=False)
    for line in ("+new a", "+new z", "+kept"):
        expect(page.locator("#changes").get_by_text(line)).to_be_visible()
    expect(page.locator("#filters")).to_be_hidden()
    trees = dict(re.findall(r"(\S+)/ (\d+) files", " ".join(page.locator(".tree summary").all_inner_texts())))
    assert (trees["env"], trees["new/data"]) == ("301", "300")
    expect(page.locator("#changes > p")).to_contain_text(
        f"{4 + sum(map(int, trees.values()))} files: 4 source"
    )
    said = host.sandbox("report").stdout
    assert "src/a.py" in said and "env/  301 files created" in said and "env/lib/1.py" not in said


def test_each_line_takes_back_its_own_part_whatever_the_name(host, visit):
    names = ["-n", "it's $(touch ran) `x` !!", "two  spaces", "line\nbreak\\n", "\udcff\u202e'", "*"]
    for name in (*names, "other"):
        write(host.project / name, f"{name!a}\n")
    host.run("rm other; find . -type f -delete", check=True)
    page = visit()
    by_command = page.locator(".process", has_text="rm other").last.locator(".undo code").inner_text()
    lines = page.locator("#changes .file .undo code").all_text_contents()
    for count, line in enumerate([by_command, *(line for line in lines if "other" not in line)], 1):
        host.outside("bash", "-c", f"{SANDBOX}{line.removeprefix('sandbox')} -y", cwd=host.home, check=True)
        assert len(os.listdir(host.project)) == count
    assert sorted(os.listdir(host.project)) == sorted([*names, "other"])


def test_markup_in_every_field_stays_text(host, visit):
    recording = Recording(host, [MARKUP], name=MARKUP)
    recording.add("session", "checkpoint", number=1, trigger="prompt", label=MARKUP)
    actor = recording.exec(MARKUP, "\udcff\u202e")
    recording.file("write", MARKUP, "blocked", actor, rule=MARKUP)
    recording.add("network", "connect", "blocked", actor, host=MARKUP, port=1, rule=MARKUP, allow=MARKUP)
    recording.add("session", "gap", missed=MARKUP, count=None)
    paths = (f"{MARKUP}\udcff", f"{MARKUP}/.venv/a")
    recording.end(
        [Change(p, "renamed", "file", recording.seq(actor), MARKUP) for p in paths], "stopped", 1, MARKUP
    )
    page = visit()
    for part in ("#attention", "#changes", ".tree", "#prompts", "#hosts", "#events"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("#prompts")).to_contain_text("\\xff\\u202e")
    page.fill("#search", MARKUP)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)

    host.run('printf "%s\\n\\377" "$M" > f', "--env", f"M={MARKUP}", check=True)
    page = visit()
    expect(page.locator("#changes ins")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_one_search_covers_all_and_says_when_nothing_matches(build, visit):
    page = visit()
    page.keyboard.press("/")
    for query, shown in {
        "BLOCKED": ".worry",
        "upload-file": ".process",
        '"cc -o built.o"': ".process",
        "share paste": ".turn",
        "module.py": "#changes .file",
        "8443": ".host",
    }.items():
        page.fill("#search", query)
        expect(page.locator(f"{shown}:visible")).to_have_count(1)
        expect(page.locator("#found")).to_contain_text(re.compile(r"^\d+ match"))
    page.fill("#search", '"built.o cc"')
    expect(page.locator("#found")).to_contain_text("No matches for “built.o cc”")
    expect(page.locator("section:visible")).to_have_count(0)


def test_filters_show_and_clear_together_and_back_works(build, visit):
    page = visit()

    def expect_view(query, turn, turns):
        expect(page.locator("#search")).to_have_value(query)
        expect(page.locator("#turn")).to_have_value(turn)
        expect(page.locator(".turn:visible")).to_have_count(turns)

    page.locator("#search").press_sequentially("make")
    expect_view("make", "", 1)
    page.select_option("#turn", "2")
    expect(page.locator("#found")).to_contain_text("No matches for “make” in prompt #2 Share the log")
    page.reload()
    expect_view("make", "2", 0)
    page.click("#clear")
    expect_view("", "", 3)
    for view in (("make", "2", 0), ("make", "", 1), ("", "", 3)):
        page.go_back()
        expect_view(*view)
    page.fill("#search", "not listed")
    page.click(".worry a")
    expect(page.locator("#step-2 > summary")).to_be_focused()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_accessible_on_a_phone_in_either_scheme(build, visit, scheme):
    page = visit(color_scheme=scheme, viewport=PHONE)

    def is_light():
        return page.evaluate("() => getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"

    open_all(page)
    assert violations(page) == [] and is_light() == (scheme == "light")
    assert page.evaluate("() => document.documentElement.scrollWidth") == PHONE["width"]
    assert page.locator("summary code", has_text="module.py").evaluate("e => e.getClientRects().length") <= 3
    page.set_viewport_size({"width": 1000, "height": 800})
    page.click("#theme")
    assert is_light() == (scheme == "dark")


def test_each_port_has_its_own_line(host, build, visit):
    page = visit()
    expect(page.locator(".host", has_text="two.example:443")).not_to_contain_text("failed")
    expect(page.locator(".host", has_text="two.example:8443")).to_contain_text("failed: no route")
    assert re.search(r"two.example:8443 +failed", host.sandbox("report").stdout)


def test_3000_files_are_all_there_behind_few_tab_stops(host, visit):
    for number in range(3000):
        write(host.project / f"src/{number:04}", "old\n")
    host.run("for f in src/*; do echo new > $f; done", check=True)
    page = visit()
    assert page.locator("#changes .file").count() == page.locator("#changes ins").count() == 3000
    stops = (
        "() => [...document.querySelectorAll('a, button, summary')].filter((e) => e.checkVisibility()).length"
    )
    assert page.evaluate(stops) < 200
    page.keyboard.press("/")
    page.keyboard.type("src/2999")
    expect(page.locator("#changes ins:visible")).to_have_count(1)
    for key in ("Tab",) * 4 + ("Enter",):
        page.keyboard.press(key)
    expect(page.locator("#changes ins:visible")).to_have_count(0)


def test_100000_hostile_events_fit_and_the_page_says_what_it_left_out(host, visit):
    recording, wide = Recording(host), '"' * 300
    for number in range(20_000):
        if number % 8 == 0:
            kind = "command" if number % 16 else "prompt"
            recording.add("session", "checkpoint", number=number // 8 + 1, trigger=kind, label=wide)
        actor = recording.exec(f"job{number}", wide)
        recording.file("write", f"{number}{wide}", "blocked", actor, rule=f"{number}{wide}")
        recording.add("network", "connect", by=actor, host=f"{number}{wide}", port=1, rule="listed")
        for part in range(2):
            recording.file("write", f"{number}/{part}{wide}", by=actor)
    paths = (f"{number}{wide}{tail}" for number in range(9000) for tail in ("", "/.venv/a"))
    recording.end([Change(path, "created", "file", recording.seq(actor)) for path in paths])
    page = visit()
    left_out = "\n".join(page.locator(".left-out").all_text_contents())
    files = 9000 - page.locator("#changes .file:not(.tree)").count()
    assert f"{files:,} more files are not in this page: sandbox diff {recording.id} --stat" in left_out
    assert all(
        f"sandbox log {recording.id} {options}" in left_out for options in ("--blocked", "--kind file")
    )
    page.fill("#search", "job19999")
    expect(page.locator("#found")).to_contain_text(re.compile("match"))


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


def test_a_stages_lines_apply_each_file(host, visit):
    host.run("echo a > a; echo e > .envrc", "--stage", check=True)
    page = visit()
    expect(page.locator(".worry", has_text="protected")).to_contain_text(".envrc")
    for line in page.locator("#changes .file .undo code").all_text_contents():
        host.sandbox(*line.split()[1:], "--yes", check=True)
    assert sorted(os.listdir(host.project)) == [".envrc", "a"]
