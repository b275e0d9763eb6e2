"""`sandbox import`: each test reads the printed profile back through the real loader."""

import json
import re
import shlex
import tomllib
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy.commands import judge_text
from sandbox.core.policy.hosts import judge_host
from sandbox.core.policy.layers import load_policy
from sandbox.core.policy.model import CommandSettings, Rule
from sandbox.core.policy.options import Options
from sandbox.core.policy.profiles import check_profile
from sandbox.drafts.importing import import_settings
from tests.support.host import write

STRICTNESS = ["allow", "ask", "deny"]


def convert(settings, file="settings.json"):
    text = settings if isinstance(settings, str) else json.dumps(settings)
    return import_settings(text.encode(), file, None, "/home/u/app", "/home/u").text()


class Imported:
    def __init__(self, host, settings, file="settings.json"):
        self.text = convert(settings, file)
        self.table = tomllib.loads(self.text)
        self.dropped = self.text.partition("# Not carried over:")[2].partition("\n\n")[0]
        options = Options(profile=[str(write(host.root / "imported.toml", self.text))])
        project = str(host.project)
        self.policy = load_policy(options, ["sh"], project, project, Folders.of(host.env))

    def decides(self, **expected):
        for decision, lines in expected.items():
            for line in lines.split(";"):
                assert judge_text(self.policy.commands, shlex.split(line)).decision == decision, line

    def reaches(self, target):
        return judge_host(self.policy.network, target).decision == "allow"


def claude(**permissions):
    return {"permissions": permissions}


def test_claude_commands(host):
    allow = ["Bash(npm run test:*)", "Bash(npm run lint)", "Bash(git *)", "Bash(git push origin dev)"]
    deny = ["Bash(curl:*)", "Bash(git push * --force)", "Bash(git * reset *)"]
    imported = Imported(host, claude(allow=allow, ask=["Bash(git push *)"], deny=deny))
    imported.decides(
        allow="npm run test -- -u; npm run lint; git status; bash -c x",
        ask="npm run lint -- --fix; git push origin dev; make; env make",
        deny="curl x; git push origin -f; git -C x reset --hard",
    )
    assert "Bash(git push origin dev): ask Bash(git push *) overrides it" in imported.dropped


@pytest.mark.parametrize(
    ("permissions", "expected"),
    [
        ({"defaultMode": "bypassPermissions"}, {"allow": "make", "ask": "git push"}),
        ({"defaultMode": "dontAsk", "allow": ["Bash(make)"]}, {"allow": "make", "deny": "make all"}),
        ({"allow": ["Bash"], "deny": ["Bash(rm *)"]}, {"allow": "make", "deny": "rm x"}),
        ({"allow": ["Bash"], "deny": ["Bash(git\xa0gc:*)"]}, {"deny": "git gc"}),
        ({"allow": ["Bash(make *)"], "deny": ["Bash"]}, {"deny": "make"}),
        ({"allow": ["Bash(make *)"], "ask": ["Bash(*)"]}, {"ask": "make"}),
        ({"allow": ["Bash", "Bash(cat *)"], "deny": ["Bash(*secret*)"]}, {"ask": "cat secret; ls secret"}),
        ({"allow": ["Bash", "Bash(rmdir *)"], "deny": ["Bash(rm*)"]}, {"deny": "rm x", "ask": "rmdir x"}),
        ({"allow": ["Bash"], "deny": ["Bash(curl * | sh)"]}, {"deny": "curl x", "allow": "wget x"}),
        ({"allow": ["Bash"], "deny": ["Bash(rm -rf $HOME)"]}, {"deny": "rm -rf /home/u"}),
        ({"allow": ["Bash(cd a && make *)", "Bash(CI=1 make)", "Bash(* -v)"]}, {"ask": "make; cd a; x -v"}),
    ],
)
def test_claude_rules_that_ours_cannot_mirror_get_stricter(host, permissions, expected):
    Imported(host, {"permissions": permissions}).decides(**expected)


def test_claude_paths_hosts_and_the_rest(host):
    settings = claude(
        allow=["Read(~/docs/**)", "Edit(//srv/out/**)", "Read(//srv/*.md)", "Read(~/**)", "mcp__db__query"],
        deny=["Read(./.env)", "Read(*.{pem,key})", "Read(/vault/**)", "Edit(/infra/**)", "WebSearch"],
        ask=["Edit(package.json)", "WebFetch(domain:ads.example.org)"],
        additionalDirectories=["../lib"],
    )
    settings["permissions"]["allow"] += ["WebFetch(domain:*.example.org)", "WebFetch"]
    settings["sandbox"] = {"network": {"allowedDomains": ["a.example.com"]}, "excludedCommands": ["docker"]}
    imported = Imported(host, settings)
    assert imported.table["filesystem"] == {
        "hide": [".env", "**/*.pem", "**/*.key", "vault"],
        "protect": ["**/package.json", "infra"],
        "read": ["~/docs", "../lib"],
        "write": ["/srv/out"],
    }
    assert imported.reaches("docs.example.org") and imported.reaches("a.example.com")
    assert not imported.reaches("ads.example.org") and not imported.reaches("other.example.com")
    for rule in ("Read(//srv/*.md)", "Read(~/**)", "mcp__db", "WebSearch", "allow WebFetch:", "excludedCo"):
        assert rule in imported.dropped


@pytest.mark.parametrize("permissions", [{"deny": ["Edit"]}, {"defaultMode": "plan"}, {"deny": ["Edit(**)"]}])
def test_claude_without_edits_is_read_only(host, permissions):
    imported = Imported(host, claude(allow=["Edit(src/**)"], **permissions))
    assert imported.table["filesystem"] == {"project": "read"}


def test_the_users_own_claude_settings_have_another_root():
    text = convert(claude(deny=["Read(/keys)"]), "/home/u/.claude/settings.json")
    assert tomllib.loads(text)["filesystem"]["hide"] == ["~/.claude/keys"]


CODEX = """
# Comments, constants and alternatives
READING = ["status", "log"]
prefix_rule(pattern = ["git", READING])
prefix_rule(["gh", "pr", "view"], "allow")
prefix_rule(pattern=["gh", "pr"], decision="prompt", justification="why", match=["gh pr list"])
prefix_rule(pattern=[["rm", "shred"], "-rf"], decision="forbidden",)
prefix_rule(pattern=["ls", "*"])
network_rule(host="api.example.com", protocol="https", decision="allow")
network_rule(host="bad.example.com", protocol="https", decision="deny")
network_rule(host="udp.example.com", protocol="socks5_udp", decision="allow")
"""


def test_codex(host):
    imported = Imported(host, CODEX, "default.rules")
    assert imported.table["commands"]["allow"] == ["git status", "git log"]
    imported.decides(allow="git log; make", ask="gh pr view 1", deny="rm -fr x")
    assert imported.reaches("api.example.com:443")
    assert not imported.reaches("api.example.com:80") and not imported.reaches("udp.example.com")
    assert all(word in imported.dropped for word in ("gh pr view", "ls '*'", "udp.example.com"))


def test_codex_code_is_never_run_and_what_it_might_forbid_is_not_allowed(host, tmp_path):
    program = f"open({str(tmp_path / 'ran')!r}, 'w')\nfor c in ['x']:\n  prefix_rule([c], 'forbidden')\n"
    imported = Imported(host, CODEX + program, "default.rules")
    assert not (tmp_path / "ran").exists()
    imported.decides(ask="git log; x", deny="rm -rf x")
    assert not imported.reaches("api.example.com")
    assert "line 13" in imported.dropped


@pytest.mark.parametrize(
    ("bash", "expected"),
    [
        ({"*": "ask", "git *": "allow", "git push *": "deny"}, {"allow": "git log", "deny": "git push"}),
        ({"git *": "ask", "git log *": "allow"}, {"allow": "git log; make", "ask": "git gc"}),
        ({"git log *": "allow", "git *": "ask"}, {"ask": "git log"}),
        ({"git gc *": "deny", "git *": "allow"}, {"allow": "git gc"}),
        ({"git *": "deny", "git log *": "allow"}, {"deny": "git gc; git log"}),
        ({"make *": "allow", "*": "deny"}, {"deny": "make"}),
        ({"*": "deny", "git status*": "allow"}, {"allow": "git status -s", "deny": "git gc"}),
        ({"make te?t": "deny"}, {"deny": "make test"}),
        ("ASK", {"ask": "make"}),
    ],
)
def test_opencode_last_match_wins(host, bash, expected):
    Imported(host, {"permission": {"bash": bash}}).decides(**expected)


def test_opencode_paths_and_other_shapes(host):
    permission = {
        "read": {"*": "allow", "*.env": "deny", "*.env.example": "allow"},
        "edit": {"infra/*": "deny"},
        "external_directory": {"$HOME/notes/**": "allow"},
        "webfetch": "deny",
    }
    imported = Imported(host, {"permission": permission, "agent": {"plan": {"permission": "deny"}}})
    assert imported.table["filesystem"] == {"hide": ["**/*.env"], "protect": ["infra"], "write": ["~/notes"]}
    assert all(word in imported.dropped for word in ("*.env.example", "webfetch", "agent.plan"))
    assert Imported(host, {"permission": {"edit": "deny"}}).policy.filesystem.project == "read"
    Imported(host, {"tools": {"bash": False}}).decides(deny="make")
    listed = [{"action": "shell", "resource": "make *", "effect": "allow"}]
    Imported(host, {"permissions": listed}).decides(allow="make", ask="ls")


def test_srt(host):
    settings = {
        "network": {
            "allowedDomains": ["*.example.com", "git.example.org:22", "localhost"],
            "deniedDomains": ["ads.example.com", "*:22"],
            "allowUnixSockets": ["/run/app.sock"],
        },
        "filesystem": {
            "denyRead": ["~/.ssh", "data", "/home"],
            "allowRead": ["data/public", "~/notes"],
            "allowWrite": [".", "/tmp", "../out"],
            "denyWrite": [".env"],
        },
    }
    imported = Imported(host, settings)
    assert imported.table["filesystem"] == {
        "hide": ["~/.ssh", "data"],
        "protect": [".env"],
        "read": ["~/notes"],
        "write": ["../out"],
    }
    assert imported.reaches("a.example.com")
    assert not imported.reaches("ads.example.com") and not imported.reaches("git.example.org:22")
    assert all(word in imported.dropped for word in ("data/public", "localhost", "allowUnixSockets", "/tmp"))


def test_srt_allows_only_what_it_lists(host):
    network = {"allowedDomains": ["example.com"], "deniedDomains": ["*"]}
    imported = Imported(host, {"filesystem": {"allowWrite": ["src/"]}, "network": network})
    assert imported.table == {"filesystem": {"project": "read", "write": ["src"]}}


ACCENTED = {
    "claude": claude(allow=["Bash(curl http://a.example/é/*)"], deny=["Bash(echo '/* , ] */')"]),
    "opencode": {"permission": {"bash": {"curl http://a.example/*": "ask"}, "read": {"clés/*": "deny"}}},
    "srt": {"filesystem": {"denyRead": ["clés/**"]}, "network": {"allowedDomains": ["*.example.com"]}},
    "codex": CODEX + 'prefix_rule(\n    ["cat", "clés"],\n    "forbidden",\n)\n',
}


@pytest.mark.parametrize("source", ACCENTED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(host, source):
    clean = saved = ACCENTED[source]
    if source != "codex":
        saved = "/* réglages */\n" + json.dumps(clean, indent=1, ensure_ascii=False) + "\n// the end"
        clean, saved = json.dumps(clean), re.sub(r'(["\]}])\n(?!//)', r"\1, // don't \n", saved)
    (host.project / "settings").write_text(clean, "utf-8")
    expected = host.sandbox("import", "settings", check=True).stdout
    (host.project / "settings").write_text(saved, "utf-8-sig", newline="\r\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert host.sandbox("import", "settings", check=True, env=ascii_only).stdout == expected
    assert "é" in expected


def test_an_unknown_mode_is_named_and_asks(host):
    imported = Imported(host, claude(defaultMode="bypass"))
    imported.decides(ask="make")
    assert "defaultMode bypass" in imported.dropped
    Imported(host, claude(defaultMode=" DontAsk ")).decides(deny="make")


def test_the_command_reads_a_pipe_and_counts_what_it_dropped(host):
    result = host.sandbox("import", "-", "--from", "Claude", input=json.dumps(claude(deny=["WebSearch"])))
    assert result.returncode == 0 and "1 rule not carried over" in result.stderr
    result = host.sandbox("import", "absent.json", refused=True)
    assert (result.returncode, result.stdout) == (125, "") and "absent.json: No such file" in result.stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"permissions":\n {"allow": [}}', "line 2"),
        (b'{"permissions": {"deny": "Bash"}}', "permissions.deny must be a list"),
        (b'{"permission": {"bash": "never"}}', "not allow, ask or deny"),
        (b'{"name": "app"}', "no rules"),
        (b"model = 'x'", "neither JSON"),
        (b"prefix_rule(pattern=[", "not a Codex rules file"),
        ('{"permission": "ask"}'.encode("utf-16"), "UTF-8"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"{" + b'"\\' * 300_000, "not valid JSON"),
        (b" " * (2 << 20), "larger than"),
        (b"prefix_rule([" + b"['a', 'b']," * 40 + b"])", "more than 2,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_and_the_cause(data, cause):
    with pytest.raises(SandboxError, match=f"^given: .*{cause}"):
        import_settings(data, "given", None, "/app", "/home/u")


ODD = st.lists(st.sampled_from([*"\n\"'\\*$~/.{,}[]!#=|( \0\x1b\ud800é", "--", "git", "a"])).map("".join)
TOOLS = st.sampled_from(["Bash(", "Read(", "Edit(", "WebFetch(domain:", ""])
ODD_RULES = st.lists(st.builds(lambda tool, text: f"{tool}{text})", TOOLS, ODD), max_size=4)


@given(ODD_RULES, ODD_RULES, ODD)
def test_any_rule_gives_a_valid_profile_and_stays_text(allow, deny, text):
    permission = {
        tool: {text: "deny", f"a{text}": "allow"} for tool in ("bash", "read", "external_directory")
    }
    for settings in (claude(allow=allow, deny=deny), {"permission": permission}):
        profile = convert(settings)
        assert profile.replace("\n", "").isprintable()
        assert check_profile(profile, "imported").keys() <= {"extends", "commands", "filesystem", "network"}


WORDS = st.sampled_from(["push", "log", "main", "-f", "--all"])
LINES = st.builds(
    lambda *parts: [parts[0], *parts[1]], st.sampled_from(["git", "tool"]), st.lists(WORDS, max_size=3)
)


@st.composite
def globs_near(draw, argv):
    words = [draw(st.sampled_from([word, word, word, "*", f"{word}*", "log"])) for word in argv]
    return " ".join(words[: draw(st.integers(1, len(words)))]) + draw(st.sampled_from(["", " *"]))


@given(LINES, st.data())
def test_what_the_source_restricts_is_never_allowed(argv, data):
    """The source's own matching, on the command's text, is the reference."""
    source = data.draw(st.dictionaries(globs_near(argv), st.sampled_from(STRICTNESS), min_size=1, max_size=4))
    line = " ".join(argv)
    matching = [
        d for g, d in source.items() if fnmatchcase(line, g) or fnmatchcase(line, g.removesuffix(" *"))
    ]
    lists = {key: [f"Bash({glob})" for glob, d in source.items() if d == key] for key in STRICTNESS}
    for settings, theirs in (
        (
            claude(defaultMode="bypassPermissions", **lists),
            max(matching, key=STRICTNESS.index, default="allow"),
        ),
        ({"permission": {"bash": source}}, ["allow", *matching][-1]),
    ):
        table = tomllib.loads(convert(settings)).get("commands", {})
        default = table.pop("default", "allow")
        commands = CommandSettings(
            default, **{k: tuple(Rule(t, "imported") for t in v) for k, v in table.items()}
        )
        assert theirs == "allow" or judge_text(commands, argv).decision != "allow", (settings, table)


def imported_profile(host, settings):
    printed = host.sandbox("import", "-", input=json.dumps(settings), check=True).stdout
    return "-p", write(host.root / "imported.toml", printed)


def test_a_rule_for_every_folder_covers_the_project_and_each_grant(host):
    flags = imported_profile(host, {"permissions": {"deny": ["Read(//**/x.key)"], "allow": ["Bash"]}})
    secrets = [write(top / "deep/x.key", "canary") for top in (host.project, host.home / "lib")]
    script = f"cat {' '.join(map(str, secrets))}"
    assert host.run(script, "--read", host.home / "lib", *flags).stdout == ""
    assert host.run(script, "--read", host.home / "lib").stdout == "canary" * 2
    assert '"/**' not in flags[1].read_text()


@pytest.mark.parametrize(
    ("settings", "printed"),
    [
        ({"permissions": {}}, "ls\n"),
        ({"permissions": {"ask": ["Bash"]}}, ""),
        ({"permissions": {"deny": ["Bash(ls *)"]}}, ""),
        ({"permissions": {"defaultMode": "auto"}}, "ls\nuname\n"),
        ({"sandbox": {"enabled": True, "autoAllowBashIfSandboxed": True}}, "ls\nuname\n"),
    ],
)
def test_what_claude_runs_unprompted_runs(host, settings, printed):
    script = "for program in ls uname; do $program >/dev/null && echo $program; done"
    assert host.run(script, *imported_profile(host, settings)).stdout == printed


def test_opencodes_star_runs_across_folders_within_a_name_too(host):
    for name in ("prod.yml", "prod/db.yml", "prod-eu/a/b.yml"):
        write(host.project / "conf" / name, "canary")
    write(host.project / "conf/dev.yml", "shown")
    flags = imported_profile(host, {"permission": {"read": {"conf/prod*.yml": "deny"}}})
    assert host.run("find conf -type f -exec cat {} +", *flags).stdout == "shown"
