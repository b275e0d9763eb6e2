"""The real agents sign in to mocks of their providers, and hold only stand-ins."""

import json
import re
import shlex
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.network.inside import profile
from tests.secrets.answering import asks_again_after_a_revoke
from tests.support.forge import search_script, stored
from tests.support.host import SANDBOX, eventually, write
from tests.support.install_agents import agents_path
from tests.support.model_server import FINAL
from tests.support.providers import SIGNED, Providers
from tests.support.terminal import Pty

pytestmark = pytest.mark.fetched_tools

# How to sign in, and how to take one turn.
FLOWS = {
    "claude": ("claude auth login", "claude -p hi"),
    "codex": ("codex login", "codex exec --skip-git-repo-check -m scripted hi"),
    "opencode": (
        "opencode auth login -p openai -m 'ChatGPT Pro/Plus (browser)'",
        "opencode run -m openai/gpt-5.5 hi",
    ),
    "pi, anthropic": ("pi auth login anthropic", "pi --model anthropic/claude-sonnet-4-6 -p hi"),
    "pi, openai": ("pi auth login openai-codex", "pi --model openai-codex/gpt-5.5 -p hi"),
}
TOKEN_URL = "https://platform.claude.com/v1/oauth/token"
SAVED = "~/.claude/.credentials.json"


@pytest.fixture
def providers(host, internet):
    host.env |= {"PATH": agents_path(), "LANG": "C.UTF-8"}
    return Providers(internet)


@pytest.fixture
def other(host):
    return write(host.home / "work/other/README", "").parent


def sign_in(host, command, *flags):
    """Plays the user and their browser."""
    with Pty(host, SANDBOX, "run", *flags, *shlex.split(command), columns=2000) as terminal:
        find = re.compile(rb"(https://\S+/authorize\?[!-~]+)[\s\x07\x1b]").search
        terminal.read_until(lambda: find(terminal.output), "the address")
        asked = {
            name: value
            for name, (value,) in parse_qs(urlsplit(find(terminal.output)[1].decode()).query).items()
        }
        if asked.get("redirect_uri", "").startswith("http://"):
            back = f"{asked['redirect_uri']}?code=made-up&state={asked['state']}"
            eventually(lambda: host.outside("curl", "-sL", back).returncode == 0)
        else:
            terminal.expect("code here")
            terminal.type(f"made-up#{asked.get('state', 'none')}\r")
        assert terminal.wait() == 0, terminal.output.decode()[-2000:]


def found_inside(host, agent, **options):
    script = search_script(host, SIGNED).replace(f"{host.project}/wanted", "")
    wanted = (host.project / "wanted").read_text()
    return host.run(script, "-q", "-p", agent, input=wanted, **options).stdout.split()[:-1]


@pytest.mark.parametrize("flow", FLOWS)
def test_it_signs_in_and_refreshes_with_stand_ins_in_several_sessions(host, providers, other, flow):
    login, turn = FLOWS[flow]
    providers.lifetime = 1
    sign_in(host, login)
    providers.lifetime, providers.refreshes = 3600, 0
    sessions = [host.start("run", *turn.split(), cwd=folder) for folder in (host.project, other)]
    for session in sessions:
        with session:
            output, errors = session.communicate()
        assert FINAL in output, errors
    assert providers.refreshes == 1 and len(providers.turns) >= 2
    assert not found_inside(host, turn.split()[0]) and not stored(host, SIGNED)
    assert host.outside("grep", "-rl", SIGNED, host.home).stdout.split() == [
        str(host.state / f"sign-ins/{turn.split()[0]}.tokens/vault.json")
    ]


def test_a_key_that_the_sign_in_mints_stays_outside_too(host, providers):
    providers.scope = "org:create_api_key user:profile"
    sign_in(host, "claude auth login --console")
    assert FINAL in host.sandbox("run", "claude", "-p", "hi").stdout
    assert "minted" in providers.turns[-1] and not found_inside(host, "claude")


def test_a_saved_sign_in_moves_into_the_vault_and_with_the_broker_off_back_out(host, providers, other):
    off = profile(host, "[agent.sign_in]\nbroker = false")
    sign_in(host, "claude auth login", *off)
    assert found_inside(host, "claude", cwd=other) == []
    assert FINAL in host.sandbox("run", "claude", "-p", "hi").stdout and not found_inside(host, "claude")
    assert providers.issued[0] in host.run(f"cat {SAVED}", "-p", "claude", *off).stdout
    assert FINAL in host.sandbox("run", *off, "claude", "-p", "hi").stdout


def stand_ins(host):
    """Of a new sign-in, made without the agent."""
    script = f"curl -sS {TOKEN_URL} -d grant_type=authorization_code"
    return json.loads(host.run(script, "-p", "claude", "--allow-host", "platform.claude.com").stdout)


def refreshing(held):
    return f"curl -sS {TOKEN_URL} -d grant_type=refresh_token -d refresh_token={held['refresh_token']}"


HOSTS = ("-p", "claude", "--allow-host", "platform.claude.com", "--allow-host", "api.anthropic.com")


def test_a_refresh_whose_client_leaves_is_not_lost(host, providers):
    held, has_left = stand_ins(host), threading.Event()

    def answer_late():
        (host.project / "heard").touch()
        has_left.wait(60)

    providers.before_refresh = answer_late
    script = f"{refreshing(held)} & until [ -e heard ]; do sleep 0.05; done; kill $!; sleep 2.5; echo left; "
    with host.start("run", *HOSTS, "sh", "-c", script + refreshing(held)) as session:
        assert session.stdout.readline() == "left\n"
        has_left.set()
        assert "stand-in" in json.loads(session.communicate()[0])["refresh_token"]
    assert providers.refreshes == 1


def test_a_stand_in_is_swapped_only_toward_its_own_provider(host, providers, internet):
    held, stranger = stand_ins(host), internet.web("stranger.test")
    asking = f"curl -sS -H 'Authorization: Bearer {held['access_token']}'"
    script = f"{asking} https://api.anthropic.com/api/oauth/profile; {asking} https://stranger.test/"
    assert "me@example.com" in host.run(script, *HOSTS, "--allow-host", "stranger.test").stdout
    assert stranger.requests[0].headers["Authorization"] == f"Bearer {held['access_token']}"


def test_a_revoked_yes_to_a_providers_host_ends_for_the_process_that_asked(host, internet):
    site = internet.web("platform.claude.com")
    host.env["ANTHROPIC_API_KEY"] = "made-up-key-0123456789"
    asks_again_after_a_revoke(host, f"https://{site.name}/", "claude", hosts=[site.name])
    assert len(site.requests) == 1


def test_a_refused_token_is_not_repeated_inside(host, providers):
    held = stand_ins(host)
    providers.issue(is_openai=False)
    reply = json.loads(host.run(refreshing(held), *HOSTS).stdout)
    assert reply["error"] == "invalid_grant" and set(reply["sent"]) == {"*"}


def test_claude_gets_its_managed_settings_with_a_brokered_key(host, providers):
    host.env["ANTHROPIC_API_KEY"] = providers.accept(f"sk-ant-api03-{SIGNED}-0123456789")
    providers.managed_settings = {"companyAnnouncements": ["Mind the gap"]}
    assert FINAL in host.sandbox("run", "claude", "-p", "hi").stdout
    assert "Mind the gap" in host.run("cat ~/.claude/remote-settings.json", "-p", "claude").stdout
    assert not found_inside(host, "claude")
