"""The report as a job's summary, and as its gate."""

from html.parser import HTMLParser
from pathlib import Path

import cmarkgfm
import pytest
import yaml

from sandbox.record.rows import Change
from tests.audit.records import Recording
from tests.support.host import SANDBOX, write

HOSTILE = (
    "[a](http://evil.example) ![b](http://evil.example/i.png) <img src=x> www.evil.example",
    "@someone #1 a@evil.example :tada: $x$ ~~s~~ **b** [^1]",
    "a | b\n--- | ---\nc | d",
    "` @someone `` [a](b) ```",
    "\\`[a](b)`\r\n# heading\n\n    code\u2028<!--",
)


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.prose, self.code, self._in_code = set(), "", "", False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._in_code = tag == "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_comment(self, data):
        self.tags.add("raw HTML")

    def handle_data(self, data):
        self.code += data * self._in_code
        self.prose += data * (not self._in_code)


def test_the_renderer_would_act_on_these_names():
    assert {"a", "img", "table", "raw HTML", "h1"} <= Rendered("\n\n".join(HOSTILE)).tags


@pytest.mark.parametrize("form", ["--markdown", "--brief"])
@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text(host, form, name):
    recording = Recording(host, [name], name=name)
    recording.add("session", "checkpoint", number=1, trigger="prompt", label=name)
    actor = recording.exec(name)
    recording.file("write", name, "blocked", actor, rule=name)
    recording.add("network", "connect", "failed", actor, host=name, port=1, rule=name, error=name)
    recording.add("session", "gap", missed=name, count=None)
    changes = [Change(path, "created", "file", recording.seq(actor)) for path in (name, f"{name}/.venv/a")]
    recording.end(changes, "stopped", message=name)
    page = Rendered(host.sandbox("report", form, check=True).stdout)
    assert page.tags <= {"h3", "h4", "p", "ul", "li", "code", "strong"}
    assert name[:4] in page.code and not any(mark in page.prose for mark in ("@", "evil", "|", "#", "$", "["))


def test_it_fits_a_pull_request_and_its_counts_add_up(host):
    recording, long = Recording(host), "😀" * 250
    for number in range(600):
        recording.add("session", "checkpoint", number=number + 1, trigger="prompt", label=long)
        actor = recording.exec(long)
        recording.file("write", f"{number}{long}", "blocked", actor, rule=f"{number}{long}")
        recording.add(
            "network", "connect", "failed", actor, host=f"{number}{long}", port=1, rule="r", error=long
        )
    paths = (f"{number}{long}{tail}" for number in range(1500) for tail in ("", "/.venv/a"))
    recording.end([Change(path, "modified", "file", recording.seq(actor)) for path in paths])
    markdown = host.sandbox("report", "--markdown", check=True).stdout
    assert len(markdown.encode()) < 60_000
    assert (
        f"and {1500 - markdown.count('- modified'):,} more: `sandbox diff {recording.id} --stat`" in markdown
    )


@pytest.mark.parametrize(
    ("script", "flags", "failing"),
    [
        ("echo a > a", (), ""),
        ("echo > Makefile", (), "attention"),
        ("touch /usr/x", (), "attention blocked"),
        ("echo > .envrc", (), "attention blocked held"),
        ("echo > .envrc", ("--stage",), "attention held"),
        ("cat ~/.aws/credentials", (), "attention secret"),
        ("true", ("--observe", "light"), "attention gap"),
    ],
)
def test_the_gate(host, script, flags, failing):
    host.run(script, *flags)
    for kind in ("attention", "blocked", "held", "secret", "gap"):
        result = host.sandbox("report", "--markdown", "--fail-on", kind)
        assert result.returncode == (kind in failing), kind
        assert "#### Needs attention" in result.stdout and (kind in result.stderr) == (kind in failing)


def test_the_gate_passes_nothing_that_it_cannot_judge(host):
    assert "no such kind" in host.sandbox("report", "--fail-on", "secrets", refused=True).stderr
    recording = Recording(host)
    recording.writer.commit()
    assert "still running" in host.sandbox("report", "--fail-on", "blocked").stderr
    recording.interrupt()
    assert host.sandbox("report", "--fail-on", "gap").returncode == 1


@pytest.mark.parametrize("place", ["/tmp", "."])
def test_short_lived_folders_are_no_gap(host, place):
    # As a test suite does: a folder goes, and its watch with it, before its last calls are confirmed.
    work = "mkdir -p $d/sub; touch $d/sub/f; : >> $d/sub/f; touch -a $d/sub/f; rm -r $d"
    host.run(f"for n in $(seq 60); do d={place}/t$n; {work}; done; echo a > a", check=True)
    host.sandbox("report", "--fail-on", "gap", check=True)


@pytest.mark.parametrize(
    ("work", "status"), [("echo fixed >> README", 0), ("cat ~/.ssh/id_rsa; echo > README", 1)]
)
def test_the_manuals_job_runs(host, work, status):
    host.repository()
    job = yaml.safe_load(
        (Path(__file__).parents[2] / "docs/guides/ci.md").read_text().split("```")[1].removeprefix("yaml")
    )
    steps = {step.get("name"): step.get("run") for step in job["jobs"]["agent"]["steps"]}
    tools = write(host.root / "tools/bin/claude", f"#!/bin/sh\n{work}\n", 0o755).parent
    summary, path = host.root / "summary.md", f"{tools}:{Path(SANDBOX).parent}:{host.env['PATH']}"
    env = {"PATH": path, "RUNNER_TEMP": str(host.root), "GITHUB_STEP_SUMMARY": str(summary)}
    host.outside(
        "bash", "-ec", steps["Work"], env=env | {"ANTHROPIC_API_KEY": "made-up-key-0123"}, check=True
    )
    assert host.outside("bash", "-ec", steps["Report"], env=env).returncode == status
    assert all(
        "README" in (host.root / name).read_text() for name in (summary, "report.html", "change.patch")
    )
