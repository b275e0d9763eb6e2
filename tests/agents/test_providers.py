"""Which hosts, ports and keys a profile yields for what the user has. Nothing here connects anywhere."""

import json
import re
import socket
from pathlib import Path

import pytest

from sandbox.agents import adapt
from sandbox.core.errors import SandboxError
from sandbox.core.folders import PACKAGE, Folders
from sandbox.core.gateway.planning import plan_network
from sandbox.core.policy.hosts import judge_host
from sandbox.core.policy.layers import load_policy
from sandbox.core.policy.options import Options
from sandbox.core.policy.profiles import check_profile
from tests.support.host import write
from tests.support.install_agents import AGENTS

pytestmark = pytest.mark.quick

KEY = "made-up-key-0123456789"


class Planned:
    def __init__(self, host, command, variables=None, **options):
        adapt._is_free.cache_clear()
        command, environ, options = command.split(), host.env | (variables or {}), Options(**options)
        folders, project = Folders.of(environ), str(host.project)
        policy = load_policy(options, command, project, project, folders)
        self.policy = adapt.adapt_policy(policy, command, project, environ, folders)
        plan = plan_network(self.policy, adapt.broker_environ(self.policy, environ, folders), folders)
        self.network = plan.network
        self.brokered = [(str(each.upstream), each.header, each.key) for each in plan.brokered]
        self.command, self.environment, self.notes = adapt.adapt_launch(
            self.policy, command, options, environ, folders, plan
        )

    def reaches(self, name):
        return judge_host(self.network, name).decision == "allow"


@pytest.mark.parametrize(
    ("agent", "variable", "upstream", "header"),
    [
        ("claude", "ANTHROPIC_API_KEY", "https://api.anthropic.com", "x-api-key"),
        ("claude", "ANTHROPIC_AUTH_TOKEN", "https://api.anthropic.com", "authorization"),
        ("codex", "OPENAI_API_KEY", "https://api.openai.com/v1", "authorization"),
        ("codex", "CODEX_API_KEY", "https://api.openai.com/v1", "authorization"),
        ("opencode", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", "x-api-key"),
        ("pi", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta", "x-goog-api-key"),
        ("goose", "OPENROUTER_API_KEY", "https://openrouter.ai", "authorization"),
    ],
)
def test_a_key_picks_its_provider_which_only_the_broker_reaches(host, agent, variable, upstream, header):
    planned = Planned(host, agent, {variable: KEY})
    assert planned.brokered == [(upstream, header, KEY)]
    assert not planned.reaches(upstream)
    assert not planned.network.publish and not planned.notes
    assert KEY not in str([planned.policy, planned.environment, planned.command])


def test_an_agent_gets_no_key_of_a_provider_that_it_cannot_use(host):
    assert Planned(host, "claude", {"OPENAI_API_KEY": KEY}).brokered == []


@pytest.mark.parametrize("given", ["https://llm.example.com", "https://llm.example.com/v1/"])
def test_the_users_base_url_is_the_upstream_in_each_agents_spelling(host, given):
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": given}
    assert Planned(host, "claude", env).brokered[0][0] == "https://llm.example.com"
    assert Planned(host, "opencode", env).brokered[0][0] == "https://llm.example.com/v1"


def test_a_declared_credential_keeps_its_upstream(host):
    profile = '[credentials.ANTHROPIC_API_KEY]\nupstream = "https://llm.example.com"\nheader = "api-key"\n'
    write(host.config / "config.toml", profile)
    planned = Planned(host, "claude", {"ANTHROPIC_API_KEY": KEY})
    assert planned.brokered == [("https://llm.example.com", "api-key", KEY)]


CUSTOM = {
    "codex": (".codex/config.toml", '[model_providers.own]\nbase_url = "SERVER"\nenv_key = "OWN"\n'),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        '// mine\n{"provider": {"own": {"options": {"baseURL": "SERVER", "apiKey": "{env:OWN}",}}}}',
    ),
    "pi": (".pi/agent/models.json", '{"providers": {"own": {"baseUrl": "SERVER", "apiKey": "$OWN"}}}'),
    "goose": (".config/goose/custom_providers/own.json", '{"base_url": "SERVER", "api_key_env": "OWN"}'),
}


@pytest.mark.parametrize("agent", CUSTOM)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_provider_from_the_users_settings_is_brokered(host, agent, saved):
    path, text = CUSTOM[agent]
    write(host.home / path, saved(text.replace("SERVER", "https://llm.example.com/api")))
    planned = Planned(host, agent, {"OWN": KEY})
    assert planned.brokered == [("https://llm.example.com/api", "authorization", KEY)]


@pytest.mark.parametrize("agent", CUSTOM)
def test_a_local_model_gets_its_one_port_and_no_provider_is_opened(host, agent):
    path, text = CUSTOM[agent]
    write(host.home / path, text.replace("SERVER", "http://localhost:8123/v1"))
    planned = Planned(host, agent)
    assert planned.network.host_ports == (8123,)
    assert not planned.reaches("api.openai.com") and not planned.network.publish


@pytest.mark.parametrize(
    ("env", "port"),
    [
        ({"GOOSE_PROVIDER": "ollama"}, 11434),
        ({"OLLAMA_HOST": "0.0.0.0"}, 11434),
        ({"OLLAMA_HOST": "localhost:81"}, 81),
    ],
)
def test_a_local_model_named_by_a_variable(host, env, port):
    assert Planned(host, "goose", env).network.host_ports == (port,)


def test_a_key_is_not_sent_over_plain_http(host):
    planned = Planned(
        host, "pi", {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "http://gpu.example.com:8000/v1"}
    )
    assert planned.brokered == [] and planned.reaches("gpu.example.com:8000")
    assert KEY not in str(planned.environment)
    assert "plain HTTP" in planned.notes[0]


def test_a_key_that_the_user_passes_in_goes_straight_to_its_host(host):
    planned = Planned(host, "claude", {"ANTHROPIC_API_KEY": KEY}, env=["ANTHROPIC_API_KEY"])
    assert planned.brokered == [] and planned.reaches("api.anthropic.com")


def test_with_no_key_the_sign_in_hosts_and_callback_are_open(host):
    planned = Planned(host, "codex")
    assert all(map(planned.reaches, ["api.openai.com", "auth.openai.com", "chatgpt.com"]))
    assert not planned.reaches("api.anthropic.com")
    assert planned.network.publish == (1455,)
    assert "sandbox run codex login" in planned.notes[0] and "http://localhost:1455" in planned.notes[1]


def test_a_sign_in_command_opens_them_despite_a_key(host):
    planned = Planned(host, "codex login", {"OPENAI_API_KEY": KEY})
    assert planned.reaches("auth.openai.com") and planned.network.publish == (1455,)


@pytest.mark.parametrize(
    ("agent", "path", "text"),
    [
        ("pi", ".pi/agent/settings.json", '{"defaultProvider": "openai"}'),
        ("codex", ".codex/config.toml", 'openai_base_url = "https://api.openai.com/v1/"'),
    ],
)
def test_settings_that_only_name_the_provider_still_need_a_sign_in(host, agent, path, text):
    write(host.home / path, text)
    planned = Planned(host, agent)
    assert planned.reaches("auth.openai.com") and 1455 in planned.network.publish
    assert not planned.reaches("api.anthropic.com")


def test_two_agents_profiles_are_not_mixed(host):
    with pytest.raises(SandboxError, match="one at a time"):
        Planned(host, "claude", profile=["codex"])
    write(host.config / "wrapper.toml", 'extends = ["claude"]')
    assert Planned(host, "wrapper").reaches("api.anthropic.com")


def test_a_taken_callback_port_does_not_stop_the_launch(host):
    with socket.create_server(("127.0.0.1", 1455)):
        planned = Planned(host, "codex")
    assert planned.network.publish == () and "1455 is taken" in planned.notes[-1]


def test_a_sign_in_picks_its_provider(host):
    write(
        host.state / "sign-ins/pi.json", json.dumps({"version": 1, "entries": {"anthropic": {"access": "x"}}})
    )
    planned = Planned(host, "pi")
    assert planned.reaches("api.anthropic.com") and planned.reaches("platform.claude.com")
    assert not planned.reaches("api.openai.com") and not planned.network.publish


def test_an_unneeded_host_is_refused_without_a_question_unless_the_user_allows_it(host):
    name = "raw.githubusercontent.com"
    assert judge_host(Planned(host, "codex").network, name).decision == "deny"
    assert judge_host(Planned(host, "codex").network, "example.com").decision == "ask"
    assert Planned(host, "codex", allow_host=[name]).reaches(name)


def test_net_none_opens_nothing(host):
    env = {"ANTHROPIC_API_KEY": KEY, "OLLAMA_HOST": "localhost"}
    planned = Planned(host, "goose configure", env, net="none")
    assert (planned.brokered, planned.network.host_ports, planned.network.mode) == ([], (), "none")
    assert KEY not in str(planned.environment)


def test_auto_adds_the_agents_own_switch_once(host):
    flag = "--dangerously-bypass-approvals-and-sandbox"
    assert flag not in Planned(host, "codex exec hi").command
    assert Planned(host, "codex exec hi", auto=True).command.count(flag) == 1
    assert Planned(host, f"codex exec {flag} hi", auto=True).command.count(flag) == 1
    assert Planned(host, "goose", auto=True).environment["GOOSE_MODE"] == "auto"


def test_another_command_under_an_agents_profile_gets_none_of_its_flags(host):
    assert Planned(host, "sh -c true", profile=["codex"]).command == ["sh", "-c", "true"]
    with pytest.raises(SandboxError, match="the command is sh"):
        Planned(host, "sh -c true", profile=["codex"], auto=True)


@pytest.mark.parametrize(
    ("url", "message"),
    [("ftp://x.example.com", "must start with"), ("https://me:hunter22@x.example.com", "holds a login")],
)
def test_a_bad_base_url_is_named_but_not_repeated(host, url, message):
    with pytest.raises(SandboxError, match=f"ANTHROPIC_BASE_URL {message}") as error:
        Planned(host, "claude", {"ANTHROPIC_BASE_URL": url})
    assert "hunter22" not in str(error.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('name = "../x"', "agent.name"),
        ('settings = ["../.ssh"]', "relative to the home"),
        ('housekeeping = ["("]', "not a regular expression"),
        ('shell_tool = ["sh -c .*"]', "needs a group"),
        ('headless = "-p"', "{prompt}"),
        ('providers.x.key = ["notes.txt#key"]', "JSON, TOML or YAML"),
        ('providers.x.heder = "a"', 'did you mean "header"'),
    ],
)
def test_a_wrong_agent_table_is_refused(table, message):
    with pytest.raises(SandboxError, match=re.escape(message)):
        check_profile(f"[agent]\n{table}\n", "mine.toml")


def test_no_agent_is_named_in_the_code_that_runs_them():
    package = Path(PACKAGE)
    sources = [
        *package.glob("agents/*.py"),
        *package.glob("compare/*.py"),
        package / "core/policy/housekeeping.py",
    ]
    assert len(sources) > 10
    assert [path for path in sources if re.search(rf"(?i)\b({'|'.join(AGENTS)})\b", path.read_text())] == []


def test_a_key_that_is_set_is_brokered_in_place_of_the_hosts(host):
    planned = Planned(host, "claude", {"ANTHROPIC_API_KEY": "other"}, env=[f"ANTHROPIC_API_KEY={KEY}"])
    assert planned.brokered == [("https://api.anthropic.com", "x-api-key", KEY)]
    assert not planned.reaches("api.anthropic.com") and planned.notes == []


@pytest.mark.parametrize(
    "options",
    [
        {"env": ["ANTHROPIC_API_KEY"]},
        {"env": [f"ANTHROPIC_API_KEY={KEY}"], "net": "none"},
        {"env": [f"ANTHROPIC_API_KEY={KEY}", "ANTHROPIC_BASE_URL=http://127.0.0.1:8000"]},
        {"env": [f"ANTHROPIC_API_KEY={KEY}", "ANTHROPIC_AUTH_TOKEN=the-one-in-use"]},
    ],
)
def test_a_key_that_goes_inside_is_warned_about(host, options):
    notes = Planned(host, "claude", {"ANTHROPIC_API_KEY": KEY}, **options).notes
    assert notes == ["ANTHROPIC_API_KEY is not brokered: the sandbox sees its real value"]


def test_a_misspelt_placeholder_is_refused():
    profile = '[agent.providers.robo]\nset = { ROBO_URL = "%s" }'
    check_profile(profile % "{url}/${path}", "robo")
    with pytest.raises(SandboxError, match=re.escape("{ulr} is not one of {url}")):
        check_profile(profile % "{ulr}", "robo")
