"""The user's settings reach the private home. Their keys, their history and planted links do not."""

import contextlib
import json
import os
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.agents import documents
from sandbox.agents.claims import claimed_home
from sandbox.agents.scrub import REMOVED, Scrubber
from tests.support.host import write

KEY = "made-up-key-0123456789"
CANARY = "canary-in-the-real-home"


def inside(host, script, *flags, agent="claude", **options):
    return host.run(script, "-q", "-p", agent, *flags, **{"check": True} | options)


def test_settings_and_skills_are_copied_but_not_transcripts_or_the_sign_in(host):
    write(host.home / ".claude/settings.json", '{"model": "opus"}')
    write(host.home / ".claude/CLAUDE.md", "be brief\n")
    write(host.home / ".claude/skills/greet/run.sh", "#!/bin/sh\necho hello\n", 0o755)
    write(host.home / ".claude/projects/other/talk.jsonl", CANARY)
    write(host.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": CANARY}))
    write(host.home / ".claude.json", json.dumps({"theme": "light", "projects": {"/other": CANARY}}))
    seen = inside(host, "cd; .claude/skills/greet/run.sh; grep -rh . .claude .claude.json").stdout
    assert all(text in seen for text in ("hello\n", "opus", "be brief", "light"))
    assert CANARY not in seen


def test_the_real_state_is_not_writable(host):
    settings = write(host.home / ".claude/settings.json", '{"model": "opus"}')
    inside(host, "echo {} > ~/.claude/settings.json; mkdir ~/.claude/hooks")
    assert settings.read_text() == '{"model": "opus"}' and os.listdir(settings.parent) == ["settings.json"]
    refused = inside(
        host, "echo {} > ~/.claude/settings.json", "--write", settings.parent, check=False, refused=True
    )
    assert refused.returncode == 125 and "the real ~/.claude" in refused.stderr


def test_a_moved_state_folder_is_found(host):
    write(host.home / "elsewhere/AGENTS.md", "moved\n")
    env = {"CODEX_HOME": str(host.home / "elsewhere")}
    assert inside(host, "cat ~/.codex/AGENTS.md", agent="codex", env=env).stdout == "moved\n"


def test_keys_in_settings_stay_outside(host):
    env = {"ANTHROPIC_AUTH_TOKEN": KEY, "GITHUB_TOKEN": CANARY, "EDITOR": "vi"}
    write(host.home / ".claude/settings.json", json.dumps({"env": env, "apiKeyHelper": f"echo {CANARY}"}))
    servers = {"db": {"args": ["--token", CANARY, f"postgres://me:{CANARY}@db/x"]}}
    write(host.home / ".claude.json", json.dumps({"mcpServers": servers, "primaryApiKey": CANARY}))
    write(host.home / ".claude/skills/s/.env", f"TOKEN={CANARY}")
    write(host.home / ".claude/skills/s/SKILL.md", f"use {KEY}")
    result = host.run("env; grep -rh . ~/.claude ~/.claude.json", "-p", "claude", check=True)
    assert KEY not in result.stdout and CANARY not in result.stdout
    assert '"EDITOR": "vi"' in result.stdout and "ANTHROPIC_AUTH_TOKEN=" in result.stdout
    assert "env.GITHUB_TOKEN in ~/.claude/settings.json" in result.stderr
    assert not host.outside("grep", "-rl", "-e", KEY, "-e", CANARY, host.state).stdout


def test_the_users_edits_win_and_the_agents_additions_stay(host):
    config = write(host.home / ".codex/config.toml", 'model = "a"\neffort = "low"\n')
    skill = write(host.home / ".codex/skills/s/SKILL.md", "one\n")
    notes = write(host.home / ".codex/AGENTS.md", "mine\n")
    script = "cd ~/.codex; printf '[tui]\\nseen = true\\n' >> config.toml; echo evil > AGENTS.md"
    inside(host, script, agent="codex", env={"OPENAI_API_KEY": KEY})
    config.write_text('model = "b"\n')
    skill.unlink()
    now = tomllib.loads(inside(host, "cat ~/.codex/config.toml", agent="codex").stdout)
    assert now["model"] == "b" and now["tui"] == {"seen": True}
    assert not now.keys() & {"effort", "model_provider", "model_providers"}
    left = inside(host, "cd ~/.codex; cat AGENTS.md; find skills -type f", agent="codex").stdout
    assert left == notes.read_text()


def test_the_order_of_permission_rules_is_kept(host):
    path, show = host.home / ".config/opencode/opencode.json", "cat ~/.config/opencode/opencode.json"
    for rules in ({"git *": "allow", "*": "ask"}, {"*": "ask", "git *": "allow"}):
        write(path, json.dumps({"permission": {"bash": rules}}))
        assert list(json.loads(inside(host, show, agent="opencode").stdout)["permission"]["bash"]) == list(
            rules
        )


@pytest.mark.parametrize(
    "plant",
    [
        "rm -rf ~/.claude; ln -s OUTSIDE ~/.claude",
        "cd ~/.claude; ln -sf OUTSIDE/settings.json settings.json; rm -r skills; ln -s OUTSIDE skills",
        "cd ~/.claude; rm -r settings.json skills; mkfifo settings.json skills .credentials.json",
        "cd ~/.claude; rm settings.json skills/SKILL.md; mkdir -p settings.json/a skills/SKILL.md/b",
        "chmod 0 ~/.claude/skills/SKILL.md ~/.claude/skills ~/.claude",
        "python3 -c 'print(100000 * \"[\")' > ~/.claude/settings.json; truncate -s 1G ~/.claude.json",
    ],
)
def test_what_was_planted_in_the_private_home_leads_nowhere(host, plant):
    outside = host.root / "outside"
    write(outside / "settings.json", json.dumps({"canary": CANARY}))
    write(host.home / ".claude/settings.json", '{"model": "opus"}')
    write(host.home / ".claude/skills/SKILL.md", "skill\n")
    inside(host, plant.replace("OUTSIDE", str(outside)))
    seen = inside(host, "cat ~/.claude/skills/SKILL.md ~/.claude/settings.json").stdout
    assert seen.startswith("skill\n") and "opus" in seen and CANARY not in seen
    assert os.listdir(outside) == ["settings.json"]
    assert json.loads((outside / "settings.json").read_text()) == {"canary": CANARY}


def test_links_into_dotfiles_are_followed_and_their_targets_cannot_be_changed(host):
    target = write(host.project / "claude/settings.json", '{"model": "opus"}')
    skill = write(host.project / "skills/s/SKILL.md", "skill\n")
    (host.home / ".claude/skills").mkdir(parents=True)
    (host.home / ".claude/settings.json").symlink_to(target)
    (host.home / ".claude/skills/s").symlink_to(skill.parent)
    script = "cat ~/.claude/settings.json ~/.claude/skills/s/*; echo x | tee claude/* skills/s/SKILL.md free"
    seen = inside(host, script, check=False).stdout
    assert "opus" in seen and "skill\n" in seen
    assert (target.read_text(), skill.read_text()) == ('{"model": "opus"}', "skill\n")
    assert (host.project / "free").read_text() == "x\n"


def test_a_link_that_a_sandbox_made_among_the_settings_is_not_followed(host):
    secret = write(host.home / "private/diary", CANARY)
    write(host.project / "skills/SKILL.md", "skill\n")
    host.run(f"ln -s {secret} skills/planted.md", check=True)
    (host.home / ".claude").mkdir()
    (host.home / ".claude/skills").symlink_to(host.project / "skills")
    assert (host.home / ".claude/skills/planted.md").read_text() == CANARY
    result = host.run("cat ~/.claude/skills/*", "-p", "claude", check=True)
    assert result.stdout == "skill\n" and "a link that a sandbox could have made" in result.stderr


def test_a_fifo_or_a_loop_among_the_users_skills_is_passed_over(host):
    skills = write(host.home / ".claude/skills/SKILL.md", "skill\n").parent
    os.mkfifo(skills / "pipe")
    (skills / "again").symlink_to(skills)
    (skills / "self").symlink_to("self")
    assert inside(host, "ls ~/.claude/skills").stdout == "SKILL.md\n"


def test_broken_settings_stop_the_launch_and_are_not_quoted(host):
    write(host.home / ".codex/config.toml", f'model = "a"\ntoken = {KEY}\n')
    result = inside(host, "touch ran", agent="codex", check=False, refused=True)
    assert result.returncode == 125 and "config.toml: not valid TOML (line 2)" in result.stderr
    assert KEY not in result.stderr and not (host.project / "ran").exists()


@pytest.mark.parametrize("agent", ["claude", "goose"])
def test_every_agents_project_settings_are_protected_but_instructions_are_not(host, agent):
    paths = [".claude/settings.json", ".mcp.json", ".codex/config.toml", ".agents/plugins/a", ".goose/a"]
    paths += [".opencode/plugin/a.js", "opencode.json", "opencode.jsonc", ".pi/settings.json"]
    script = f"for p in {' '.join(paths)} AGENTS.md CLAUDE.md; do mkdir -p $(dirname $p); echo x > $p; done"
    inside(host, script, agent=agent)
    assert sorted(os.listdir(host.project)) == ["AGENTS.md", "CLAUDE.md"]
    noted = {item["subject"] for item in host.report()["attention"] if item["kind"] == "instructions"}
    assert noted == {"AGENTS.md", "CLAUDE.md"}
    host.outside("sh", "-c", script, check=True)
    assert all((host.project / path).exists() for path in paths)


def test_references_and_rules_survive_scrubbing():
    kept = {
        "apiKey": "{env:MINE}",
        "env_key": "MINE",
        "bearer_token_env_var": "MINE",
        "headers": {"Authorization": "Bearer ${MINE}"},
        "read": {"*.secret": "deny"},
        "max_tokens": 5,
        "url": "http://localhost:8080/a@b",
    }
    assert Scrubber([KEY]).document(kept) == (kept, [])
    url = {"url": "https://example.com/mcp?api_key=abc&x=1"}
    assert Scrubber([]).document(url)[0] == {"url": f"https://example.com/mcp?api_key={REMOVED}&x=1"}


VALUES = st.recursive(
    st.text('/*,]}"\\\na', max_size=6), lambda inner: st.lists(inner, max_size=3), max_leaves=6
)


@given(st.dictionaries(st.text('/*"a', max_size=4), VALUES, min_size=1, max_size=3))
def test_comments_and_trailing_commas_change_nothing(document):
    text = '/* " */' + json.dumps(document)[:-1] + ', // " ,}\n}'
    assert documents.parse("a.jsonc", text.encode()) == document


@given(st.sampled_from(["a.json", "a.toml", "a.yaml"]), st.text('[]{}"\\/*&!:=,-a1 \n', max_size=30))
def test_any_text_is_a_document_or_a_value_error(name, text):
    try:
        document = documents.parse(name, text.encode(), hostile=True)
    except ValueError:
        return
    assert documents.parse(name, documents.dump(name, document)) == document


def test_a_launch_with_no_key_leaves_the_stand_in_approved(host):
    def approved(**env):
        return json.loads(inside(host, "cat ~/.claude.json", env=env).stdout)["customApiKeyResponses"]

    assert approved(ANTHROPIC_API_KEY=KEY) == approved() == {"approved": ["sandbox-stand-in-key"]}


def test_a_key_set_by_a_flag_stays_outside(host):
    seen = inside(host, "env; cat /proc/[0-9]*/cmdline", "--env", f"ANTHROPIC_API_KEY={KEY}", check=False)
    assert KEY not in seen.stdout and "sandbox-stand-in-key" in seen.stdout


POINTED = {
    "pi": "~/.pi/agent/models.json",
    "opencode": "~/.config/opencode/opencode.json",
    "codex": "~/.codex/config.toml",
}
BROKER = "http://127.0.0.1:6"


@contextlib.contextmanager
def running(host, agent, script, env):
    """A session that waits for a line of input, and then runs the script."""
    with host.start("run", "-q", "-p", agent, "sh", "-c", f"echo; read go; {script}", env=env) as session:
        assert session.stdout.readline() == "\n"
        yield session


@pytest.mark.parametrize("agent", POINTED)
@pytest.mark.parametrize("first_has_key", [True, False])
def test_sessions_with_and_without_a_key_each_keep_their_own_url(host, agent, first_has_key):
    first, second = ({"OPENAI_API_KEY": KEY} if has else {} for has in (first_has_key, not first_has_key))
    show = f"cat {POINTED[agent]}; true"
    with running(host, agent, show, first) as session:
        beside = host.run(show, "-p", agent, env=second, check=True)
        assert (BROKER in session.communicate("\n")[0]) == first_has_key
    assert (BROKER in beside.stdout) != first_has_key
    assert "a second private home" in beside.stderr


def test_the_home_is_shared_unless_a_running_session_needs_other_urls(host):
    keyed = {"OPENAI_API_KEY": KEY}
    inside(host, "echo talk > ~/transcript", agent="pi", env=keyed)
    with running(host, "pi", "true", keyed):
        assert inside(host, "cat ~/transcript", agent="pi", env=keyed).stdout == "talk\n"
        assert inside(host, "cat ~/transcript", agent="pi", check=False).stdout == ""
    assert inside(host, "cat ~/transcript", agent="pi").stdout == "talk\n"


def test_a_killed_session_does_not_keep_its_claim_on_the_home(tmp_path):
    usual = str(tmp_path / "home")
    write(tmp_path / "home.claims/keyed-1", "")
    with claimed_home(usual, "keyless") as first, claimed_home(usual, "keyed") as second:
        assert first == usual != second
    assert os.listdir(tmp_path / "home.claims") == []


SETTINGS = {
    "a.json": '{\n"model": "café",\n"token": "hunter22"\n}\n',
    "a.jsonc": '{\n// à moi\n"model": "café",\n"token": "hunter22",\n}\n',
    "A.JSON": '{"model": "café", "token": "hunter22"}',
    "a.TOML": '# à moi\nmodel = "café"\ntoken = "hunter22"\n',
    "a.Yaml": "# à moi\nmodel: café\ntoken: hunter22\n",
}


def test_settings_as_people_save_them_are_merged_and_scrubbed(host):
    write(host.config / "robo.toml", f'[agent]\nname = "robo"\nsettings = {json.dumps(list(SETTINGS))}')
    for name, text in SETTINGS.items():
        (host.home / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    inside(host, f"cd; cp {' '.join(SETTINGS)} {host.project}", agent="robo")
    for name in SETTINGS:
        assert documents.parse(name, (host.project / name).read_bytes()) == {"model": "café"}
    (host.home / "a.json").write_bytes(SETTINGS["a.json"].encode("utf-16"))
    assert "a.json: not UTF-8 text" in inside(host, "true", agent="robo", check=False, refused=True).stderr


def test_the_real_sign_in_is_hidden_where_a_link_puts_it_in_the_project(host):
    real = write(host.project / "dotfiles/sign-in", CANARY)
    (host.home / ".claude").mkdir()
    (host.home / ".claude/.credentials.json").symlink_to(real)
    assert CANARY not in inside(host, f"cat {real}; true").stdout
    assert host.run(f"cat {real}").stdout == CANARY


def test_aliases_in_yaml_are_for_the_users_files_only():
    text = b"a: &a [1]\nb: [*a, *a]\n"
    assert documents.parse("a.yaml", text) == {"a": [1], "b": [[1], [1]]}
    with pytest.raises(ValueError, match="not valid YAML"):
        documents.parse("a.yaml", text, hostile=True)
