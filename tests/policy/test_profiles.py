import os
import time
import tomllib
from pathlib import Path

import pytest

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, shipped
from sandbox.core.policy.layers import load_policy
from sandbox.core.policy.options import Options
from sandbox.core.policy.shapes import check_pattern
from sandbox.core.policy.trust import trust
from sandbox.core.supervisor.standing_answers import remember
from tests.support.host import write


def policy(host, **options):
    return load_policy(Options(**options), ["sh"], str(host.project), str(host.project), Folders.of(host.env))


@pytest.mark.parametrize("name", sorted(os.listdir(shipped("profiles"))))
def test_every_shipped_profile_loads_and_is_listed(host, name):
    name = name.removesuffix(".toml")
    assert name in policy(host, profile=[name]).layers
    assert f"\n{name} " in "\n" + host.sandbox("profiles", check=True).stdout


def test_later_layers_win_and_lists_add_up(host):
    def layer(name, more=""):
        return f'{more}\n[filesystem]\nhide = ["{name}"]\n[environment]\nset = {{ WHO = "{name}" }}\n'

    write(host.config / "config.toml", layer("user"))
    write(host.project / ".sandbox.toml", layer("project"))
    write(host.config / "base.toml", layer("base", 'extends = ["default"]'))
    write(host.config / "mine.toml", layer("mine", 'extends = ["base"]'))
    host.sandbox("trust", check=True)
    merged = policy(host, profile=["mine"], hide=["flag"])
    assert [os.path.basename(rule.text) for rule in merged.filesystem.hide] == [
        "user",
        "project",
        "base",
        "mine",
        "flag",
    ]
    assert merged.environment.set == {"WHO": "mine"}
    assert policy(host, profile=["mine"], env=["WHO=flag"]).environment.set == {"WHO": "flag"}


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({}, "none"),
        ({"allow_host": ["example.com"]}, "allowlist"),
        ({"allow_host": ["example.com"], "net": "none"}, "none"),
    ],
)
def test_the_network_mode(host, options, mode):
    assert policy(host, **options).network.mode == mode


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[network]\nalow = ["a.example"]', 'unknown key network.alow (did you mean "allow"?)'),
        ("[Filesystem]", 'did you mean "filesystem"'),
        ('[credentials.K]\nhedaer = "x"', 'credentials.K.hedaer (did you mean "header"?)'),
        ('[credentials.K]\nheader = "x"', "needs upstream"),
        ('[filesystem]\nread = "~/x"', "filesystem.read: Input should be a valid list"),
        ('[filesystem]\nwrite = ["~/*"]', "cannot be a glob"),
        ('[filesystem]\nhide = ["!keep"]', "cannot be negated"),
        ('[filesystem]\nhide = ["*.{pem,key}"]', "braces"),
        ('[limits]\ntimeout = "soon"', "limits.timeout"),
        ("version = 2", "version"),
        ('extends = ["./p.toml"]', "circle"),
        ('extends = ["strcit"]', 'did you mean "strict"'),
        ("[network", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2_000_000, "limit", id="large"),
    ],
)
def test_a_bad_profile_names_the_cause(host, text, message):
    with pytest.raises(SandboxError) as caught:
        policy(host, profile=[str(write(host.root / "p.toml", text))])
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["./typo.toml", "./absent.toml", "readonyl", "./fifo.toml"])
def test_a_bad_profile_stops_the_launch(host, name):
    write(host.project / "typo.toml", "[netwrok]")
    os.mkfifo(host.project / "fifo.toml")
    result = host.run("touch ran", "-p", name, refused=True)
    assert result.returncode == 125 and name.lstrip("./") in result.stderr
    assert not (host.project / "ran").exists()


def test_a_profile_as_people_save_it(host):
    text, path = '# café\n[filesystem]\nhide = ["données"]\n', host.root / "P.TOML"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert policy(host, profile=[str(path)]).filesystem.hide[0].text == "données"
    for encoding in ("utf-16", "latin-1"):
        path.write_bytes(text.encode(encoding))
        with pytest.raises(SandboxError, match="save it as UTF-8"):
            policy(host, profile=[str(path)])


def test_an_edit_is_never_hidden_by_the_cache(host):
    path = write(host.config / "config.toml", "[limits]\nprocesses = 1")
    assert policy(host).limits.processes == 1
    stamp = path.stat()
    write(path, "[limits]\nprocesses = 2")
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    for entry in host.state.glob("cache/*"):
        entry.write_text("{damaged")
    assert policy(host).limits.processes == 2


def test_a_projects_file_counts_only_as_it_was_trusted(host):
    notes = write(host.home / "notes", "note")
    file = write(host.project / ".sandbox.toml", '[filesystem]\nread = ["~/notes"]\n')

    def refusal():
        result = host.run("touch ran", refused=True)
        assert (
            result.returncode == 125
            and "sandbox trust" in result.stderr
            and not (host.project / "ran").exists()
        )
        return result.stderr

    assert "not trusted" in refusal()
    assert "~/notes" in host.sandbox("trust", check=True).stdout
    assert host.run(f"cat {notes}; echo 'write = [\"~\"]' >> .sandbox.toml").stdout == "note"
    host.run("true", check=True)
    write(file, '[filesystem]\nwrite = ["~"]\n')
    assert "has changed" in refusal()
    file.unlink()
    assert "is gone" in refusal()
    host.sandbox("trust", "--forget", check=True)
    host.run("true", check=True)


@pytest.mark.parametrize(("content", "cause"), [('{"version": 2}', "newer sandbox"), ('{"vers', "damaged")])
def test_an_unreadable_trust_record_stops_the_launch(host, content, cause):
    file = write(host.project / ".sandbox.toml", '[commands]\ndeny = ["touch"]\n')
    host.sandbox("trust", check=True)
    write(next(host.state.glob("projects/*/trust.json")), content)
    file.unlink()
    assert cause in host.run("touch ran", refused=True).stderr and not (host.project / "ran").exists()
    host.sandbox("trust", "--forget", check=True)
    host.run("touch ran", check=True)


def test_a_projects_file_cannot_extend_an_untrusted_one(host):
    write(host.project / "more.toml", "")
    write(host.project / ".sandbox.toml", 'extends = ["more.toml"]')
    host.sandbox("trust", check=True)
    with pytest.raises(SandboxError, match="trust covers this file alone"):
        policy(host)


def test_explain_gives_each_verdict_with_its_rule_and_kind(host):
    host.repository()
    write(host.project / "key.pem", "")
    paths = [
        word for path in ("key.pem", ".git/config", ".envrc", "README", "~/x") for word in ("--path", path)
    ]
    lines = host.sandbox(
        "explain", "--hide", "*.pem", *paths, "--command", "git push", check=True
    ).stdout.splitlines()
    expected = [
        "hidden, by a wall",
        "held, by a wall",
        "held, by a guard",
        "writable",
        "private home",
        "ask, by a guard",
    ]
    assert all(words in line for words, line in zip(expected, lines, strict=True))
    assert "(--hide)" in lines[0] and "(default)" in lines[2]


def test_explain_shows_the_mounts_that_a_run_gets(host):
    host.repository()
    shown = host.sandbox("explain", "sh", check=True).stdout
    points = {line.split()[4] for line in host.run("cat /proc/self/mountinfo").stdout.splitlines()}
    assert not [
        p
        for p in points
        if f" {p}  (" not in shown
        and not p.startswith(("/dev/", "/proc/", "/run/sandbox", "/etc/", f"{host.project}/.git"))
    ]


SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
DENYING = '# café\n[commands]\ndeny = ["déployer"]\n'


def denied(host, **options):
    return [rule.text for rule in policy(host, **options).commands.deny]


def layer_file(host, name):
    answers = Path(Folders.of(host.env).of_project(str(host.project)))
    return {"config.toml": host.config, ".sandbox.toml": host.project, "answers.toml": answers}[name] / name


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["config.toml", "answers.toml"])
def test_each_layer_reads_the_same_however_it_was_saved(host, name, saved):
    write(layer_file(host, name), "").write_bytes(SAVED[saved](DENYING))
    assert denied(host) == ["déployer"]
    remember(Folders.of(host.env), str(host.project), "command", "thé")
    assert denied(host) == ["déployer"] and policy(host).commands.allow[0].text == "thé"


@pytest.mark.parametrize("trusted_as", SAVED)
def test_trust_outlasts_other_line_ends_or_a_byte_order_mark_but_no_edit(host, trusted_as):
    trust(Folders.of(host.env), str(host.project), SAVED[trusted_as](DENYING))
    for save in SAVED.values():
        (host.project / ".sandbox.toml").write_bytes(save(DENYING))
        assert denied(host) == ["déployer"]
        (host.project / ".sandbox.toml").write_bytes(save(DENYING.replace("]\ndeny", "]#deny")))
        with pytest.raises(SandboxError, match="has changed"):
            policy(host)


@pytest.mark.parametrize(
    "name", ["Config.toml", "config.TOML", ".Sandbox.toml", ".SANDBOX.TOML", "Answers.toml"]
)
def test_a_layer_named_in_another_letter_case_is_not_passed_over(host, name):
    write(layer_file(host, name.lower()).with_name(name), DENYING)
    with pytest.raises(SandboxError, match=f"{name} .* rename it to {name.lower()}"):
        policy(host)


@pytest.mark.parametrize("file", ["Café.toml", "CAFÉ.TOML", "cafe\u0301.toml"])
def test_a_profile_is_found_by_name_in_any_letter_case_and_form_of_accent(host, file):
    write(host.config / file, DENYING)
    assert denied(host, profile=["café"]) == denied(host, profile=["Cafe\u0301"]) == ["déployer"]


def test_two_profiles_that_differ_in_letter_case_alone_stay_apart(host):
    write(host.config / "Mine.toml", DENYING)
    write(host.config / "mine.toml", "")
    assert (denied(host, profile=["Mine"]), denied(host, profile=["mine"])) == (["déployer"], [])


def test_an_agent_with_capitals_in_its_name_gets_its_own_profile_and_no_other(host):
    write(host.config / "Robo.toml", '[agent]\nname = "Robo"')
    agents = [
        load_policy(Options(), [name], "/app", "/app", Folders.of(host.env)).agent for name in ("Robo", "PI")
    ]
    assert agents == [{"name": "Robo"}, {}]


def test_a_misspelt_name_is_compared_with_the_users_profiles_too(host):
    write(host.config / "backend.toml", "")
    with pytest.raises(SandboxError, match='did you mean "backend"'):
        policy(host, profile=["bakend"])


@pytest.mark.parametrize("value", ['["a"]', "{ a = 1 }"])
def test_an_agents_setting_may_be_replaced_by_one_of_another_type(host, value):
    write(host.config / "a.toml", '[agent.set]\n"x.json#y" = true')
    later = write(host.config / "b.toml", f'[agent.set]\n"x.json#y" = {value}')
    assert policy(host, profile=["a", "b"]).agent == tomllib.loads(later.read_text())["agent"]


@pytest.mark.parametrize("field", ["env", "profile", "read"])
def test_one_string_is_not_taken_for_a_list_of_letters(host, field):
    with pytest.raises(SandboxError, match=f"Options.{field} takes a list"):
        policy(host, **{field: "EDITOR"})


def test_a_name_full_of_braces_is_checked_at_once():
    """`learn` checks each path that a sandbox tried to write."""
    start = time.process_time()
    check_pattern("{" * 1400 + "," * 2600)
    assert time.process_time() - start < 0.5
    for text in ("{a,b}", "{{a},b}", "{a}b,{c}", "{,{}"):
        with pytest.raises(ValueError, match="braces"):
            check_pattern(text)
