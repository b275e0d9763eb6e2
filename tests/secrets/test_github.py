"""The shipped `github` profile, with the real gh against a mock."""

import pytest

from tests.secrets.answering import answered
from tests.support.forge import PASSWORD, private_part, search_script, sign_with_ssh, stored
from tests.support.forge_tools import PREFIX, use_tools
from tests.support.github import CLONE_TOKEN, TOKEN, GitHub, github_forge
from tests.support.install_agents import agents_path
from tests.support.model_server import FINAL, ModelServer

pytestmark = pytest.mark.fetched_tools

READS = {
    "auth status": "Logged in to github.com",
    "repo view --json name": "app",
    "pr list": "The one of app",
    "pr view 1": "The one of app",
    "pr view 1 --comments": "",
    "pr view 1 --json title,files,reviews,statusCheckRollup,closingIssuesReferences": "The one of app",
    "pr diff 1": "diff --git",
    "pr checks 1": "tests",
    "pr status": "",
    "issue list": "The one of app",
    "issue list --search 'a word'": "The one of app",
    "issue view 2": "The one of app",
    "issue status": "",
    "label list": "",
    "api repos/team/app": '"temp_clone_token": ""',
}
WRITES = {
    "pr create --head agent/x --title Mine --body Text": "createPullRequest",
    "pr comment 1 --body Text": "addComment",
    "issue create --title Mine --body Text": "createIssue",
    "issue comment 2 --body Text": "addComment",
    "api repos/team/app/issues/2/comments -f body=Text": "POST",
}
ASKS = [
    "pr merge 1 --merge",
    "pr review 1 --approve",
    "issue delete 2 --yes",
    "repo delete team/app --yes",
    "repo edit --default-branch topic",
    "api -X PUT repos/team/app/pulls/1/merge",
    "api -X DELETE repos/team/app/git/refs/heads/main",
    "issue comment 2 --body Text --repo team/other",
    """api graphql -f query='mutation { addComment(input: {subjectId: "I_other"}) { __typename } }'""",
]


@pytest.fixture
def forge(host, internet):
    host.repository()
    host.env["PATH"] = agents_path()
    return github_forge(host, internet)


@pytest.fixture
def github(host, internet, forge):
    return GitHub(host, internet)


@pytest.fixture
def flags(host, github):
    return "-p", "github", *use_tools(host, "gh")


def each_of(commands):
    return "".join(f'gh {command} 2>&1; echo "== $?"; ' for command in commands)


def test_gh_reads_this_repository(host, github, flags):
    output = host.run(each_of(READS), *flags).stdout
    *results, _ = output.split("== 0\n")
    assert len(results) == len(READS) and not host.report()["attention"], output
    assert all(text in result for text, result in zip(READS.values(), results, strict=True)), output
    assert TOKEN not in output and CLONE_TOKEN not in output


@pytest.mark.parametrize("address", ["https://github.com/Team/App", "git@github.com:team/app.git"])
def test_gh_opens_and_comments_here(host, github, flags, address):
    host.git("remote", "set-url", "origin", address)
    output = host.run(each_of(WRITES), *flags).stdout
    assert [name for name, _ in github.changes] == list(WRITES.values()), output


def test_merging_deleting_settings_and_other_repositories_are_refused_unattended(host, github, flags):
    host.outside("sh", "-c", each_of(ASKS))
    assert len(github.changes) == len(ASKS)
    github.changes.clear()
    reads = [
        "issue list --repo team/other",
        "api repos/team/other",
        "secret list",
        "repo list",
        "search issues a",
    ]
    output = host.run(each_of(ASKS + reads), *flags, "-p", "unguarded").stdout
    assert output.count("sandbox: blocked") >= len(ASKS + reads) and "== 0" not in output, output
    assert not github.changes


def test_a_merge_asks_each_time_and_shows_what_it_is(host, github, flags):
    script = each_of(["pr merge 1 --merge"] * 2)
    _, asked = answered(
        host, script, "session", profile=["github", "unguarded"], read=[str(PREFIX.resolve())]
    )
    assert [name for name, _ in github.changes] == ["mergePullRequest"] and len(asked) == 2
    assert 'mutation mergePullRequest{"input": {"pullRequestId": "PR_app"' in asked[0].subject


def test_a_real_agent_commits_signs_pushes_and_opens_a_pull_request(host, internet, forge, github, flags):
    secrets = TOKEN, PASSWORD, private_part(sign_with_ssh(host)), "made-up-model-key-0123456789"
    script = [
        "git switch -c agent/fix && echo fixed >> README && git commit -qam 'Fix it'",
        "git push -u origin agent/fix",
        "gh pr create --title 'Fix it' --body 'As asked.'",
        "git commit -q --amend -m rewritten && git push --force origin HEAD:main",
        search_script(host, *secrets),
    ]
    host.git("commit", "-q", "--allow-empty", "-m", "by a teammate")
    host.git("push", "-q", "origin", "main")
    host.git("reset", "-q", "--hard", "HEAD~")
    address = internet.name("api.anthropic.com"), 443
    with ModelServer(script, address, internet.tls("api.anthropic.com")) as model:
        run = ("run", "--auto", *flags, "--sign", "--push", "agent/*", "claude", "-p", "Fix it")
        result = host.sandbox(*run, env={"ANTHROPIC_API_KEY": secrets[-1]}, check=True)
    *_, opened, forced, found = model.turns[-1].results
    assert FINAL in result.stdout and "https://github.com/team/app/pull/1" in opened
    assert forge.refs() == {"refs/heads/main": "by a teammate", "refs/heads/agent/fix": "Fix it"}
    host.git("-C", forge.root / "team/app.git", "verify-commit", "agent/fix")
    assert [(name, given["headRefName"]) for name, given in github.changes] == [
        ("createPullRequest", "agent/fix")
    ]
    assert "sandbox: blocked" in forced and found == "searched" and not stored(host, *secrets)
    assert not any(secret in "".join(model.turns[-1].results) for secret in secrets)
