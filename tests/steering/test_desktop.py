"""Links, images and an editor, with no display inside. Stand-ins play the desktop's programs."""

import base64
import contextlib
import json
import re
import socket
import time
from urllib.parse import parse_qsl, urlsplit

import psutil
import pytest

from sandbox import api
from sandbox.core.supervisor.desktop.links import parse_link
from tests.agents.test_real_agents import READY, press_until
from tests.network.inside import fields, profile
from tests.support.host import SANDBOX, eventually, write
from tests.support.install_agents import agents_path
from tests.support.model_server import FINAL, ModelServer
from tests.support.providers import Providers
from tests.support.servers import Internet
from tests.support.terminal import Tmux
from tests.support.workers import altered

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
PASTE = "xclip -selection clipboard -t image/png -o"


class Desktop:
    def __init__(self, host):
        folder, self._log = host.root / "desktop", host.root / "desktop.log"
        self.clipboard = host.root / "clipboard"
        self.clipboard.write_bytes(PNG)
        self._log.touch()
        noting = f'#!/bin/sh\necho "$(basename $0) $*" >> {self._log}\n'
        write(folder / "xdg-open", noting, 0o755)
        listing = f'case "$*" in *TARGETS) printf "image/png\\nSTRING\\n";; *) cat {self.clipboard};; esac\n'
        write(folder / "xclip", noting + listing, 0o755)
        host.env |= {"PATH": f"{folder}:{host.env['PATH']}", "DISPLAY": ":0"}
        self.flags = profile(host, "[desktop]\nlinks = true\npaste = true\nnotify = false")

    def calls(self, program):
        return [
            line.partition(" ")[2] for line in self._log.read_text().splitlines() if line.startswith(program)
        ]


@pytest.fixture
def desktop(host):
    return Desktop(host)


@contextlib.contextmanager
def terminal(host, *arguments):
    with Tmux(host, rows=40, columns=120) as tmux:
        yield tmux.start(SANDBOX, "run", *arguments)
        host.sandbox("stop", check=True)


def test_a_link_opens_after_a_yes_and_its_callback_comes_inside(host, desktop):
    link = "https://auth.example.com/a?redirect_uri=http%3A%2F%2Flocalhost%3A4567%2Fback"
    script = (
        f"xdg-open '{link}'; $BROWSER '{link}'; env | grep -c 'DISPLAY\\|DBUS'; python3 -m http.server 4567"
    )
    with terminal(host, *desktop.flags, "sh", "-c", script) as tmux:
        assert "localhost:4567 then leads into the sandbox" in tmux.wait_for(
            "open this link in your browser?"
        )
        tmux.answer("n")
        tmux.wait_for("the link was not opened")
        assert not desktop.calls("xdg-open")
        socket.create_server(("127.0.0.1", 4567)).close()
        tmux.answer("y")
        assert "\n0\n" in tmux.wait_for("Serving HTTP") and desktop.calls("xdg-open") == [link]
        assert "Directory listing" in host.outside("curl", "-s", "http://localhost:4567/").stdout
    assert fields(host.events(action="desktop"), "door", "subject") == [("link", "auth.example.com")]


def test_a_lasting_no_covers_every_link_to_that_host(host, desktop):
    script = "xdg-open 'https://example.com?a'; xdg-open 'https://EXAMPLE.com#b'; echo over; cat"
    with terminal(host, *desktop.flags, "sh", "-c", script) as tmux:
        tmux.wait_for("[n] no")
        tmux.type("d")
        tmux.wait_for("over")
    assert fields(host.events(action="answer"), "by") == [("prompt",), ("an earlier answer",)]


def test_a_callback_that_could_not_be_published_revokes_nothing_later(host, desktop):
    link = "https://auth.example.com/a?redirect_uri=http://localhost:4567/"
    sooner = "from sandbox.core.supervisor.desktop import desktop; desktop.CALLBACK_SECONDS = 2"
    script = f"xdg-open '{link}'; echo over; cat"
    with Tmux(host, rows=40, columns=120) as tmux:
        with socket.create_server(("127.0.0.1", 4567)):
            tmux.start(*altered(host, "", sooner), SANDBOX, "run", *desktop.flags, "sh", "-c", script)
            tmux.answer("y")
            tmux.wait_for("the link was not opened")
        with api.find(cwd=host.project, env=host.env) as session:
            session.grant(publish=[4567])
            time.sleep(2.5)
            assert session.published() == [(4567, 4567)]


@pytest.mark.parametrize(
    "link",
    [
        "http://example.com/",
        "file:///etc/passwd",
        "/home/me/page.html",
        "--help",
        "https://localhost/",
        "https://router/",
        "https://127.0.0.1/",
        "https://0x7f.1/",
        "https://[::1]/",
        "https://a.localhost/",
        "https://example.com@evil.example/",
        "https://example.com\\@evil.example/",
        "https://example.com/$(id)",
        "https://example.com/ --new-window",
        "https://example.com/" + "a" * 8000,
    ],
    ids=lambda link: link[:40],
)
def test_nothing_but_a_plain_link_to_a_public_name_is_even_asked_about(link):
    with pytest.raises(ValueError):
        parse_link(link)


def test_the_link_door_runs_no_program_that_the_sandbox_wrote(host, desktop):
    planted = write(host.project / "bin/xdg-open", f"#!/bin/sh\ntouch {host.root}/ran\n", 0o755)
    host.env["PATH"] = f"{planted.parent}:{host.env['PATH']}"
    script = "export BROWSER=$PWD/bin/xdg-open; xdg-open file:///etc/passwd; "
    script += "xdg-open https://example.com/; echo over; cat"
    with terminal(host, *desktop.flags, "sh", "-c", script) as tmux:
        tmux.wait_for("[n] no")
        assert not api.find(cwd=host.project, env=host.env).pending()  # no older program would approve it
        tmux.type("y")
        assert "only a plain https:// link" in tmux.wait_for("over")
    assert desktop.calls("xdg-open") == ["https://example.com/"] and not (host.root / "ran").exists()


READER = """
import os, socket, time, tty
def ask(line):
    with socket.socket(socket.AF_UNIX) as door:
        door.connect("/run/sandbox/desktop/door")
        door.sendall(line + b"\\n")
        return door.makefile("rb").read()
tty.setcbreak(0)
print("ready", flush=True)
for number in range(1, 9):
    if os.read(0, 100) == b"\\x16" and os.path.exists("slow"):
        time.sleep(2.1)
    lines = (b"text", b"image STRING", b"image image/png", b"image image/png")
    print(number, [ask(line)[:5] for line in lines], flush=True)
"""


def test_an_image_can_be_read_once_just_after_the_paste_key(host, desktop):
    def after(number, *keys):
        tmux.command("send-keys", *keys)
        return tmux.wait_for(f"{number} [").strip().splitlines()[-1].count("PNG")

    with terminal(host, *desktop.flags, "python3", write(host.project / "reader.py", READER)) as tmux:
        tmux.wait_for("ready")
        assert after(1, "a") == 0
        assert after(2, "-H", "61", "16", "62") == 0  # within pasted text
        assert not desktop.calls("xclip")
        assert after(3, "C-v") == 1 and len(desktop.calls("xclip")) == 1
        desktop.clipboard.write_text("PNG password")
        assert after(4, "C-v") == 0
        (host.project / "slow").touch()
        assert after(5, "C-v") == 0 and len(desktop.calls("xclip")) == 2


def test_a_clipboard_program_that_hangs_ends_with_its_helper(host, desktop):
    """The stand-in sends the alarm itself, so the test depends on no clock."""
    noted = host.root / "pid"
    write(
        host.root / "desktop/xclip",
        f"#!/bin/sh\necho $$ > {noted}; kill -ALRM $PPID; exec sleep 120\n",
        0o755,
    )
    patient = "from sandbox.core.supervisor.desktop import desktop; desktop.PASTE_SECONDS = 600"

    def has_ended():
        try:
            return psutil.Process(int(noted.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with Tmux(host, rows=40, columns=120) as tmux:
        reader = write(host.project / "reader.py", READER)
        tmux.start(*altered(host, "", patient), SANDBOX, "run", *desktop.flags, "python3", reader)
        tmux.wait_for("ready")
        tmux.command("send-keys", "C-v")
        tmux.wait_for("1 [")
        eventually(has_ended)
        host.sandbox("stop", check=True)


def test_a_command_has_no_door_unless_a_profile_opens_it(host, desktop):
    with terminal(host, "sh", "-c", "ls /run/sandbox/desktop; echo over; cat") as tmux:
        assert "No such file" in tmux.wait_for("over")


@pytest.mark.parametrize(("own", "inside"), [("code --wait", "nano"), ("vim -n", "vim -n"), ("hx", "nano")])
def test_the_editor_is_one_that_works_inside(host, own, inside):
    for name in ("code", "nano", "vim"):
        write(host.home / ".local/bin" / name, "#!/bin/sh\n", 0o755)
    host.env |= {"VISUAL": own, "PATH": f"{host.home}/.local/bin:{host.env['PATH']}"}
    with terminal(host, "sh", "-c", '$EDITOR && echo "<$VISUAL>"; cat') as tmux:
        tmux.wait_for(f"<{inside}>")


@pytest.fixture
def internet(host):
    with Internet(host.root) as made:
        host.env |= made.env | {"PATH": agents_path(), "LANG": "C.UTF-8"}
        yield made


@pytest.mark.fetched_tools
@pytest.mark.parametrize("command", ["claude auth login", "codex login"])
def test_a_real_agent_signs_in_through_the_browser(host, internet, desktop, command):
    providers = Providers(internet)
    with Tmux(host, rows=50, columns=160) as tmux:
        tmux.start(SANDBOX, "run", *command.split())
        tmux.answer("y")
        asked = dict(parse_qsl(urlsplit(eventually(lambda: desktop.calls("xdg-open"))[0]).query))
        host.outside("curl", "-sL", f"{asked['redirect_uri']}?code=made-up&state={asked['state']}")
        tmux.wait_for("exited 0")
    assert providers.issued


@pytest.mark.fetched_tools
def test_claude_takes_a_pasted_image_and_a_prompt_from_the_editor(host, internet, desktop):
    editor = write(
        host.home / ".local/bin/vi",
        '#!/bin/sh\nfor f; do :; done; echo "edited in $SANDBOX" >> "$f"\n',
        0o755,
    )
    host.env |= {"ANTHROPIC_API_KEY": "made-up-key-0123456789", "EDITOR": str(editor)}
    host.env["PATH"] += f":{editor.parent}"
    name = "api.anthropic.com"
    with (
        ModelServer((), (internet.name(name), 443), internet.tls(name)) as model,
        terminal(host, "--auto", "claude") as tmux,
    ):
        tmux.wait_for("Trust this folder?")
        press_until(tmux, "Down", lambda: re.search(r"\S Yes, I trust", tmux.screen()))
        press_until(tmux, "Enter", lambda: "Trust this folder?" not in tmux.screen())
        tmux.wait_for(READY["claude"], 120)
        press_until(tmux, "C-g", lambda: "edited in 1" in tmux.screen())
        press_until(tmux, "C-v", lambda: "[Image #" in tmux.screen())
        press_until(tmux, "Enter", lambda: FINAL in tmux.screen())
    assert '"type": "image"' in json.dumps(model.turns[-1].body)
