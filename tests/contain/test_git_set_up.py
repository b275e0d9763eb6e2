"""The user's own git set-up works inside as on the host, and their secrets stay outside."""

import os

import pytest

from tests.support.host import write
from tests.support.version_control import use_recent_tools

SCANNER = """#!/bin/sh
. "$(dirname "$0")/common.sh"
! git diff --cached | ~/tools/scan-secrets
"""


def configure(host, text):
    with open(host.home / ".gitconfig", "a") as file:
        file.write(text)


def both(host, script, *flags, **options):
    """What it prints, which must be the same inside and outside."""
    inside = host.run(script, *flags, **options)
    assert inside.stdout == host.outside("sh", "-c", script, **options).stdout, inside.stderr
    return inside.stdout


@pytest.mark.parametrize(
    ("condition", "applies"),
    [
        ("hasconfig:remote.*.url:git@work.example:*/**", True),
        ("hasconfig:remote.*.url:git@other.example:*/**", False),
        ("onbranch:main", True),
        ("onbranch:release/", False),
        ("gitdir:./work/", True),
        ("gitdir:~/WORK/", False),
        ("gitdir/i:~/WORK/", True),
        ("gitdir:~/*/.git", False),
    ],
)
def test_the_identity_is_the_one_that_git_resolves(host, condition, applies):
    host.repository()
    host.git("remote", "add", "origin", "git@work.example:team/app")
    write(host.home / ".work", "\ufeff[user]\r\nemail = work@example.com\r\n[github]\r\ntoken = canary\r\n")
    configure(host, f'[includeIf "{condition}"]\npath = .work\n')
    assert both(host, "git config user.email") == ("work" if applies else "test") + "@example.com\n"
    assert "canary" not in host.run("git config -l; cat /run/sandbox/git/*").stdout


def test_no_secret_or_desktop_program_comes_along(host):
    host.repository()
    configure(
        host,
        """[http "https://a.example"]\nextraHeader = canary
        [url "https://u:canary@a.example"]\ninsteadOf = a:
        [core]\nsshCommand = ssh -i canary\neditor = canary\nquotePath\n[sendemail]\nsmtpPass = canary
        [branch "x"]\nremote = https://canary@a.example
        [commit]\ngpgSign = true\n[rebase]\nautoStash = true\n""",
    )
    result = host.run(
        "git config -l; git config --bool core.quotepath; git commit -q --allow-empty -m x", check=True
    )
    assert "canary" not in result.stdout and "rebase.autostash=true" in result.stdout
    assert result.stdout.endswith("true\n") and "unsigned" in result.stderr


def test_global_hooks_run_with_the_scripts_that_they_need(host):
    host.repository()
    write(host.home / "hooks/pre-commit", SCANNER, 0o755)
    write(host.home / "hooks/common.sh", "true\n")
    write(
        host.home / "tools/scan-secrets",
        "#!/bin/sh\n. ~/tools/rules.sh; : ~/tools/key.json; grep -q $RULE\n",
        0o755,
    )
    write(host.home / "tools/rules.sh", "RULE=hunter2\n")
    for name in ("key.json", "unrelated.sh"):
        write(host.home / "tools" / name, "canary")
    configure(host, "[core]\nhooksPath = ~/hooks\n")
    commit = "echo {0} > f; git add f; git commit -qm x; echo $?; git reset -q --hard"
    assert both(host, commit.format("hunter2")) == "1\n"
    result = host.run(commit.format("fine") + "; cat ~/tools/*; echo x > ~/hooks/pre-commit")
    assert result.stdout.startswith("0\n") and "canary" not in result.stdout
    assert (
        "--read ~/tools/key.json" in result.stderr and (host.home / "hooks/pre-commit").read_text() == SCANNER
    )


@pytest.mark.parametrize("how", ["git config core.hooksPath ~/hooks", "ln -s ~/hooks/pre-commit .git/hooks"])
def test_a_repositorys_own_hook_outside_is_named_and_the_flag_brings_it(host, how):
    host.repository()
    write(host.home / "hooks/pre-commit", "#!/bin/sh\nexit 1\n", 0o755)
    host.outside("sh", "-c", how, check=True)
    result = host.run("test -e ~/hooks/pre-commit")
    flag = result.stderr.partition("To bring it along: ")[2].split()[:2]
    assert result.returncode == 1 and flag
    result = host.run("git commit -q --allow-empty -m x", *flag)
    assert result.returncode == 1 and "To bring" not in result.stderr


def test_filters_attributes_and_ignore_files(host):
    host.repository()
    write(host.home / "tools/shout", "#!/bin/sh\ntr a-z A-Z\n", 0o755)
    write(host.home / ".config/git/attributes", "*.loud filter=shout")
    write(host.home / "work-ignore", "*.tmp")
    write(host.home / ".work", "[core]\nexcludesFile = ~/work-ignore\n")
    configure(host, '[filter "shout"]\nclean = ~/tools/shout\n[includeIf "gitdir:~/work/"]\npath = .work\n')
    write(host.project / ".env", "A=1")
    script = "echo hi > a.loud; touch b.tmp; git add a.loud; git show :a.loud; git status -s -- '*.*p'"
    assert both(host, script) == "HI\n"
    assert host.run("git add -A; git status -s", check=True).stdout == "A  a.loud\n"


def test_safe_directory(host):
    """Git has a switch that makes it take any repository for another user's."""
    host.repository()
    script = "GIT_TEST_ASSUME_DIFFERENT_OWNER=1 git log --format=%s"
    assert both(host, script) == ""
    configure(host, f"[safe]\ndirectory = {host.project}\ndirectory = /elsewhere\n")
    assert both(host, script) == "start\n"


LAYOUTS = {
    "split index": "git config core.splitIndex true; git update-index --split-index; git status",
    "sparse checkout": "git sparse-checkout set --sparse-index secrets",
    "a filter": "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'; "
    "printf '.env filter=rot\\r\\nsecrets/** filter=rot\\r\\n' > .gitattributes; rm -r .git/info; "
    "git add --renormalize .; git add -A; git commit -qm filter",
    "its own attributes file": "git config core.attributesFile /dev/null",
}
RECENT_LAYOUTS = LAYOUTS | {"reftable": "rm -r .git/logs; git refs migrate --ref-format=reftable"}


@pytest.mark.parametrize("flags", [(), ("--stage",)], ids=["direct", "staged"])
@pytest.mark.parametrize(
    ("layout", "recent_git"),
    [(name, False) for name in LAYOUTS]
    + [pytest.param(name, True, marks=pytest.mark.fetched_tools) for name in RECENT_LAYOUTS],
)
def test_a_mask_is_never_committed(host, layout, recent_git, flags):
    tools = use_recent_tools(host) if recent_git else ()
    host.repository({".env": "key=canary\n", "secrets/key": "canary\n", "other/f": "", "README": "hello\n"})
    host.outside("sh", "-ec", RECENT_LAYOUTS[layout], check=True)
    before = sorted(path.name for path in host.project.glob(".git/info/*"))
    script = "cat .env secrets/key; echo more >> README; git commit -qam more"
    assert (
        "canary"
        not in host.run(script, "--hide", "secrets/", "--hide", ".env", *tools, *flags, check=True).stdout
    )
    if flags:
        host.sandbox("apply", "--yes", check=True)
    assert host.git("show", "--name-status", "--format=") == "M\tREADME\n" and host.git("status", "-s") == ""
    assert sorted(path.name for path in host.project.glob(".git/info/*")) == before
    assert {item["command"] for item in host.report()["attention"]} == {"cat .env secrets/key"}


def test_a_commit_that_drops_a_hidden_file_all_the_same_needs_attention(host):
    host.repository({"secrets/key": "canary\n"})
    result = host.run("git rm -rq --cached secrets; git commit -qm x", "--hide", "secrets", check=True)
    assert "changes secrets" in result.stderr
    assert [(item["kind"], item["subject"]) for item in host.report()["attention"]] == [("mask", "secrets")]


@pytest.fixture(params=["--colocate", "--no-colocate"])
def jj(host, request):
    """The flags that show Jujutsu, in a repository of its own with one commit."""
    tools = use_recent_tools(host)
    settings = """[user]\nname = "Jo"\nemail = "jo@example.com"\n[signing]\nkey = "canary"
        [[--scope]]\n--when.repositories = ["~/work"]\nuser.email = "work@example.com"\n"""
    write(host.home / ".config/jj/config.toml", settings)
    write(host.project / "secrets/key", "canary\n")
    host.outside(
        "sh",
        "-ec",
        f"jj git init {request.param}; jj config set --repo user.name Own; jj commit -m start",
        check=True,
    )
    return tools


AUTHOR = "jj log --no-graph -r @- -T 'author ++ description'"


@pytest.mark.fetched_tools
def test_jujutsu_commits_as_the_user(host, jj):
    result = host.run(
        "echo x > f; jj new; echo y > f; jj commit -m inside; cat /run/sandbox/jj/*",
        *jj,
        check=True,
    )
    assert "canary" not in result.stdout and "Warning" not in result.stderr
    assert host.outside("sh", "-c", AUTHOR).stdout == "Own <work@example.com>inside\n"
    assert not [change for change in host.report()["changes"] if change["unsaved"]]
    assert not [event for event in host.events(kind="file") if "#" in os.path.basename(event["path"])]


@pytest.mark.fetched_tools
def test_jujutsu_in_a_second_workspace(host, jj):
    host.outside("jj", "workspace", "add", second := host.home / "work/second", check=True)
    script = f"""echo x > f; jj commit -m inside
        cat {host.project}/secrets/key; echo x > {host.project}/.jj/repo/config.toml"""
    assert host.run(script, *jj, cwd=second).stdout == ""
    assert host.outside("sh", "-c", AUTHOR, cwd=second).stdout == "Own <work@example.com>inside\n"
    assert not (host.project / ".jj/repo/config.toml").exists()

    write(forged := host.home / "forged/.jj/repo", str(host.project / ".jj/repo"))
    result = host.run(f"ls {host.project}/.jj/repo", cwd=forged.parents[1])
    assert result.stdout == "" and "--write FOLDER" in result.stderr


@pytest.mark.fetched_tools
def test_jujutsu_and_a_hidden_file(host, jj):
    write(host.project / ".env", "canary\n")
    result = host.run("echo x > f; jj commit -m inside", "--hide", "secrets", *jj, check=True)
    assert "jj would commit the mask of secrets" in result.stderr
    assert [item["subject"] for item in host.report()["attention"] if item["kind"] == "mask"] == ["secrets"]
