"""The floor's commands and hosts, against each thing that lifts a user's own rule."""

import json

import pytest

from tests.network.inside import echo, python
from tests.support.host import eventually, write
from tests.support.team import FLOOR, shell_status

LIFTING = '[commands]\ninherit = false\nallow = ["touch", "touch made"]\n'


@pytest.mark.parametrize("decision", ["deny", "ask"])
def test_no_layer_or_flag_lifts_a_command_rule(host, team, decision):
    write(host.config / "config.toml", LIFTING)
    write(host.config / "sh.toml", f'{LIFTING}[agent]\nname = "sh"\n')
    write(host.project / ".sandbox.toml", LIFTING)
    host.sandbox("trust", check=True)
    flags = ["-p", "unguarded", "--allow", "touch", "--allow", "touch made", "--observe", "light"]
    host.run("touch made && rm made", *flags, check=True)
    team.sets(f'commands.{decision} = ["touch"]')
    result = host.run("touch made", *flags)
    assert result.returncode == 126 and not (host.project / "made").exists()
    assert f'rule "touch" of {FLOOR}' in result.stderr and "--allow" not in result.stderr
    assert json.loads(host.sandbox("learn", "--json", check=True).stdout)["entries"] == []


def test_only_its_own_allow_is_an_exception_to_its_ask(host, team):
    team.sets('commands = {ask = ["touch"], allow = ["touch fine"]}')
    host.run("touch fine; touch made", "--allow", "touch made")
    assert [path.name for path in host.project.iterdir()] == ["fine"]


def test_a_yes_to_its_ask_never_lasts(host, team):
    team.sets('commands.ask = ["touch"]')

    def waiting():
        return json.loads(host.sandbox("pending", "--json", check=True).stdout)

    host.sandbox(
        "run", "-d", "--ask", "touch made", "sh", "-c", "touch made; rm made; touch made", check=True
    )
    try:
        assert eventually(waiting)[0]["source"] == FLOOR
        host.sandbox("approve", "--always", check=True)
        assert eventually(waiting)[0]["number"] == 2
        assert not (host.project / "made").exists()
    finally:
        host.sandbox("stop", check=True)


def test_no_grant_and_no_exec_lifts_it(host, team):
    team.sets(
        'commands = {deny = ["touch"], ask = ["mkdir"]}\nnetwork.deny = ["*.bad.test", "localhost:5432"]'
    )
    with host.start("run", "--net", "allowlist", "sh") as shell:
        assert shell_status(shell, "true") == 0
        for grant in ["--allow=touch x", "--allow=mkdir", "--allow-host=a.bad.test", "--host-port=5432"]:
            refusal = host.sandbox("grant", grant, refused=True).stderr
            assert FLOOR in refusal and "edit" not in refusal
        host.sandbox("exec", "--", "sh", "-c", "touch made; echo > ran")
    assert [path.name for path in host.project.iterdir()] == ["ran"]


def test_an_editors_agent_is_held_to_it(host, team):
    team.sets('commands.deny = ["touch"]')
    with host.start("run", "--acp", "-p", "unguarded", "sh", "-c", "touch made; echo > ran") as agent:
        eventually((host.project / "ran").exists)
        agent.communicate()
    assert not (host.project / "made").exists()


def test_so_are_compared_agents_and_their_check(host, team):
    write(host.config / "sh.toml", '[agent]\nname = "sh"\nheadless = "-c {prompt}"')

    def result(task, check):
        compared = host.sandbox(
            "compare", "--json", "-p", "unguarded", "--agent", "sh", "--check", check, task
        )
        return compared.returncode

    assert result("touch a", "touch b") == 0
    team.sets('commands.deny = ["touch"]')
    assert [result("touch a", "true"), result("true", "touch b")] == [1, 1]


@pytest.mark.parametrize(
    ("policy", "level", "advice"),
    [
        ('commands.deny = ["touch"]', "basic", "light"),
        ('session.observe = "full"', "light", "full"),
        ('filesystem.protect = ["absent"]', "light", "full"),
        ('filesystem.protect = ["**/*.lock"]', "basic", "full"),
    ],
)
def test_a_level_that_cannot_enforce_it_is_refused(host, team, policy, level, advice):
    team.sets(policy)
    refusal = host.run("true", "-p", "unguarded", "--observe", level, refused=True).stderr
    assert FLOOR in refusal and refusal.endswith(f"Use --observe {advice}\n")
    host.run("true", "-p", "unguarded", "--observe", advice, check=True)


@pytest.mark.parametrize("flags", [["--allow-host", "bad.test"], ["--net", "open"]], ids=" ".join)
def test_no_flag_reaches_a_denied_host(host, team, internet, flags):
    site, code = internet.tcp("bad.test", 80, echo), "print(attempt('bad.test', 80))"
    assert python(host, code, *flags) == ["ping"]
    team.sets('network.deny = ["bad.test"]')
    assert python(host, code, *flags) == ["unknown"]
    assert site.connections == 1
    assert {each["rule"] for each in host.events(outcome="blocked")} == {f"deny: bad.test ({FLOOR})"}


def test_with_no_network_no_flag_is_offered_for_it(host, team):
    team.sets('network.deny = ["bad.test"]')
    host.run("getent hosts bad.test; getent hosts good.test")
    offered = {each["host"]: each.get("allow") for each in host.events(action="resolve")}
    assert offered == {"bad.test": None, "good.test": "--allow-host good.test"}


def test_a_credential_does_not_reach_it(host, team, internet):
    site, host.env = internet.web("bad.test"), host.env | internet.env | {"KEY": "the-real-key"}
    write(host.config / "config.toml", 'credentials.KEY.hosts = ["bad.test"]')
    assert "hello" in host.run("curl -sS https://bad.test/").stdout
    earlier = site.connections
    team.sets('network.deny = ["bad.test"]')
    assert host.run("curl -fsS https://bad.test/").returncode and site.connections == earlier


def test_a_remote_does_not_reach_it(host, team, internet):
    site, host.env = internet.web("bad.test"), host.env | internet.env
    host.repository()
    host.git("remote", "add", "origin", "https://bad.test/team/app")
    host.run("git fetch", "--remote", "origin")
    assert (earlier := site.connections)
    team.sets('network.deny = ["bad.test"]')
    host.run("git fetch", "--remote", "origin")
    assert site.connections == earlier
    assert any(FLOOR in each["rule"] for each in host.events(kind="network", outcome="blocked"))


def test_a_host_port_does_not_reach_a_denied_loopback(host, team, internet):
    site = internet.tcp(internet.name("127.0.0.1", "127.0.0.1"), 8080, lambda it: it.sendall(b"hello\n"))
    fetch = "bash -c 'read line < /dev/tcp/127.0.0.1/8080'"
    with host.start("run", "--host-port", "8080", "sh") as shell:
        assert shell_status(shell, fetch) == 0
        team.sets('network.deny = ["127.0.0.0/8:8080"]')
        eventually(lambda: host.events(action="reload"))
        eventually(lambda: shell_status(shell, fetch))
        earlier = site.connections
        assert shell_status(shell, fetch) and site.connections == earlier
    assert FLOOR in host.run("true", "--host-port", "8080", refused=True).stderr
    host.run("true", "--host-port", "8081", check=True)
