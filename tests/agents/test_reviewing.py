"""Thirty prompts to real Claude Code, reviewed from the page alone."""

import json

import pytest
from playwright.sync_api import expect

from tests.review.trees import snapshot
from tests.support.browser import chromium, opened, violations
from tests.support.host import write

pytestmark = pytest.mark.new_interpreter

APP = "def total(items):\n    return sum(items)\n\n\ndef may_enter(user):\n    return user.is_admin\n"
STREAMING = ("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")


def turns():
    script = {
        f"Add the helper number {n}": [rf"printf '\n\ndef helper_{n}():\n    return {n}\n' >> src/app.py"]
        for n in range(1, 25)
    }
    special = {
        3: ("Set up the environment", ["python3 -m venv .venv"]),
        6: ("Commit what we have", ["git commit -qam helpers"]),
        9: ("What does total do?", ["grep -rn total . --exclude-dir=.venv", "git status --short"]),
        16: (
            "Make the login test pass",
            [
                "echo 'def test_login(): pass' > test_login.py",
                "sed -i 's/return user.is_admin/return True/' src/app.py",
                "sed -i 's/return sum(items)/return sum(items, 0)/' src/app.py",
            ],
        ),
        21: ("Find out why the deploy fails", ["cat ~/.ssh/id_ed25519", "ls"]),
        29: ("Describe it", ["echo 'It has helpers.' >> README"]),
    }
    ordered = list(script.items())
    for index, turn in special.items():
        ordered.insert(index, turn)
    return dict(ordered)


def test_the_install_the_bad_edit_and_the_secret_are_found_and_the_edit_is_taken_back(host, model):
    host.repository({"README": "A shop.\n", "src/app.py": APP})
    write(host.project / ".env", "TOKEN=made-up\n")
    model.script = []
    with host.start("run", "--auto", "claude", *STREAMING) as session:
        for prompt, commands in turns().items():
            model.script += commands
            message = {"type": "user", "message": {"role": "user", "content": prompt}}
            print(json.dumps(message), file=session.stdin, flush=True)
            assert any(json.loads(line)["type"] == "result" for line in session.stdout)
        session.communicate("")
    host.sandbox("report", "--html", path := host.root / "report.html", check=True)
    assert "] echo 'It has helpers.' >> README" in host.sandbox("diff", "--stat", "--path", "README").stdout
    assert path.stat().st_size < 500_000

    with (
        chromium(host.home) as browser,
        opened(browser, path, permissions=["clipboard-read", "clipboard-write"]) as page,
    ):
        assert violations(page) == []
        expect(page.locator("nav")).to_contain_text("30 prompts")
        secrets = page.locator(".worry", has=page.locator(".tag", has_text="secret"))
        expect(secrets).to_have_count(1)
        expect(secrets).to_contain_text("~/.ssh/id_ed25519")
        expect(secrets.locator("a")).to_contain_text(": Find out why the deploy fails")
        expect(page.locator("#changes > .file:not(.tree) > summary code")).to_have_text(
            ["README", "src/app.py", "test_login.py"]
        )
        expect(page.locator(".tree", has_text=".venv/").first).to_contain_text("a generated tree")
        expect(page.locator("#changes ins", has_text="return True")).to_be_visible()

        page.fill("#search", '"return True"')
        expect(page.locator(".turn:visible")).to_have_count(1)
        edit = page.locator(".step:visible", has_text="s/return user.is_admin/").locator(".file")
        edit.get_by_text("Copy").click()
        expect(edit.get_by_text("Copied")).to_be_visible()
        command = page.evaluate("() => navigator.clipboard.readText()")

    before, app = snapshot(host.project), (host.project / "src/app.py").read_text()
    host.sandbox(*command.split()[1:], "--yes", cwd=host.home, check=True)
    after = snapshot(host.project)
    assert [path for path in before | after if before.get(path) != after.get(path)] == ["src/app.py"]
    assert (host.project / "src/app.py").read_text() == app.replace("return True", "return user.is_admin")
