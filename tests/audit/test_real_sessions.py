"""The summary, the report and the history of sessions that really ran."""

import json

import pytest

from tests.support.host import write

CARELESS = """
echo more >> notes.txt
rm old.txt
printf '#!/bin/sh\\n' > deploy; chmod +x deploy
echo 'all:' > Makefile
echo 'be careless' > AGENTS.md
echo x | tee .envrc
exit 3
"""


def test_the_summary_the_report_and_verify_agree(host):
    host.repository({"notes.txt": "one\n", "old.txt": "gone\n"})
    summary = host.run(CARELESS).stderr
    assert "sandbox: sh exited 3 after" in summary
    assert "changed   4 files (+4 -1), 1 deleted" in summary
    assert "held      .envrc\n" in summary
    host.sandbox("verify", "--head", summary.partition(", head ")[2].split()[0], check=True)

    report = host.report()
    assert [(item["kind"], item["subject"], item["command"].split()[0]) for item in report["attention"]] == [
        ("blocked", ".envrc", "tee"),
        ("instructions", "AGENTS.md", "sh"),
        ("build", "Makefile", "sh"),
        ("executable", "deploy", "chmod"),
        ("deleted", "old.txt", "rm"),
    ]
    assert report["processes"][0]["status"] == 3
    assert "+be careless" in host.sandbox("report", "--html", "-", check=True).stdout


@pytest.mark.parametrize("path", [".envrc", ".git/hooks/pre-push", ".git/config", ".vscode/tasks.json"])
def test_the_summarys_way_to_unprotect_works(host, path):
    host.repository({".vscode/tasks.json": ""})
    write(host.config / "config.toml", f'[filesystem]\nprotect = ["{path}"]\n')
    summary = host.run(f"echo '#' >> {path}").stderr
    assert host.outside("grep", "-x", "#", path).returncode != 0
    setting = summary.partition("to allow it, add ")[2].partition(" under")[0]
    write(host.config / "config.toml", f'[filesystem]\nprotect = ["{path}"]\n{setting}\n')
    host.run(f"echo '#' >> {path}", check=True)
    host.outside("grep", "-x", "#", path, check=True)


def test_a_running_session_can_be_reported(host):
    with host.start("run", "sh", "-c", "echo x > made; echo ready; read line") as client:
        assert client.stdout.readline() == "ready\n"
        report = host.report()
        assert (report["session"]["state"], report["changes"][0]["path"]) == ("running", "made")
        client.communicate("\n")
    assert host.report()["session"]["state"] == "ended"


def test_a_report_names_the_limit_that_ended_the_session(host):
    assert "sleep reached its time limit" in host.sandbox("run", "--timeout", "1s", "sleep", "60").stderr
    assert "time limit" in host.report()["attention"][0]["subject"]


def test_gc_keeps_a_stage_until_it_is_discarded(host):
    host.run("head -c 1000000 /dev/urandom > made", "--stage", check=True)
    host.sandbox("gc", "--max-size", "0", check=True)
    (row,) = json.loads(host.sandbox("ls", "--json").stdout)
    assert row["unapplied"]
    assert row["size"] > 1_000_000
    host.sandbox("discard", "--yes", check=True)
    host.sandbox("gc", "--max-size", "0", check=True)
    assert [*(host.state / "sessions").iterdir(), *(host.state / "stages").iterdir()] == []


def test_history_stays_within_its_limit_with_no_gc(host):
    write(host.config / "config.toml", '[history]\nmax_size = "1kB"\n')
    for name in ("first", "second", "third"):
        host.run("true", "--name", name, check=True)
    names = [row["name"] for row in json.loads(host.sandbox("ls", "--json").stdout)]
    assert "first" not in names
    assert names[0] == "third"
