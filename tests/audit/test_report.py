import tracemalloc
from contextlib import closing

import pytest
from markdown_it import MarkdownIt

from sandbox.record.rows import Change
from sandbox.report.reading import PROCESSES_LISTED, Reading
from tests.audit.records import Recording, with_writes

AGENT = {"housekeeping": ["git status.*"], "shell_tool": ["bash -c setup; eval (?P<command>.*)"]}


def build_report(folder, limit=PROCESSES_LISTED):
    with closing(Reading(folder)) as reading:
        return reading.report(limit)


def attention(report):
    return [(item["kind"], item["subject"]) for item in report["attention"]]


def tree(recording, limit=100):
    nodes = build_report(recording.folder, limit)["processes"]
    return [(node["depth"], node["command"], node["folded"]) for node in nodes]


def test_attention_comes_first_and_in_order_of_urgency(host):
    recording = Recording(host)
    remover = recording.seq(recording.exec("rm", "-r", "src"))
    recording.file("write", "/srv/data/x", area="granted")
    recording.add("session", "gap", missed="the queue overflowed", count=7)
    recording.file("create", ".git/hooks/pre-push", "blocked", rule="protected: .git/hooks")
    recording.file("create", ".envrc", "blocked", rule="protected: .envrc", moved_to="/q/1")
    changes = [
        *(Change(f"src/{name}", "deleted", "file", remover) for name in "abc"),
        Change("big", "modified", "file", unsaved="over the budget"),
        Change("tool", "mode", "file", executable=True),
        Change(".github/workflows/ci.yml", "modified", "file"),
        Change("docs/Agents.MD", "created", "file"),
        Change("plain.py", "modified", "file", remover, added=1),
    ]
    recording.end(changes, "memory", 137, "over 1 GB")
    report = host.report()
    assert attention(report) == [
        ("ended", "the session reached its memory limit after 0.0s"),
        ("quarantined", ".envrc"),
        ("blocked", ".git/hooks/pre-push"),
        ("gap", "the queue overflowed"),
        ("instructions", "docs/Agents.MD"),
        ("build", ".github/workflows/ci.yml"),
        ("executable", "tool"),
        ("deleted", "src"),
        ("unsaved", "big"),
        ("outside", "/srv/data/x"),
    ]
    assert {c["path"]: c["command"] for c in report["changes"]}["plain.py"] == "rm -r src"
    text = host.sandbox("report", check=True).stdout
    assert text.index("Needs attention") < text.index("Changes") < text.index("Processes")
    assert "3 files in src/: a, b, c  (rm -r src)" in text
    assert "created docs/Agents.MD  (no known process)" in text


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (Change("CLAUDE.local.md", "created", "file", ignored=True), ["instructions"]),
        (Change("old.txt", "renamed", "file", origin="AGENTS.md"), ["instructions"]),
        (Change("sub/Makefile", "deleted", "file"), ["build", "deleted"]),
        (Change(".env", "deleted", "file", ignored=True), ["deleted"]),
        (Change(".git/HEAD", "deleted", "file", ignored=True), ["deleted"]),
        (Change(".git/ORIG_HEAD", "deleted", "file", ignored=True), []),
        (Change(".git/hooks/update.sample", "created", "file", executable=True, ignored=True), []),
        (Change("node_modules/x/package.json", "created", "file", ignored=True), []),
        (Change("not-a-Makefile", "modified", "file"), []),
    ],
)
def test_which_changes_need_attention(host, change, kinds):
    assert [kind for kind, _ in attention(build_report(Recording(host).end([change]).folder))] == kinds


def test_a_flood_of_refusals_does_not_hide_another_sort(host):
    recording = Recording(host)
    for number in range(2000):
        recording.file("create", f"/usr/{number}.pyc", "blocked", rule="read-only: /usr")
    recording.exec("git", "push", outcome="blocked", rule="git push")
    report = build_report(recording.end().folder)
    assert attention(report)[0] == ("blocked", "git push")
    assert len(report["attention"]) + report["omitted"]["attention"] == report["totals"]["blocked"] == 2001


def test_refused_bytecode_is_one_item_and_stays_out_of_the_summary(host):
    recording = Recording(host)
    for number in range(20):
        recording.file("create", f"/usr/lib/{number}/__pycache__/a.pyc", "blocked", rule="read-only: /usr")
    assert "blocked" not in recording.end().summary
    assert [item["count"] for item in build_report(recording.folder)["attention"]] == [20]


def test_hosts_are_listed_by_volume_with_the_flag_for_a_refused_one(host):
    recording = Recording(host)
    for name, volume in (("small.example", 10), ("big.example", 5000), ("small.example", 20)):
        recording.add("network", "connect", by=recording.root, host=name, port=443)
        recording.add("network", "close", by=recording.root, host=name, port=443, sent=1, received=volume)
    recording.add(
        "network", "connect", "blocked", host="git.example", port=22, allow="--allow-host git.example:22"
    )
    recording.add("network", "connect", host="127.0.0.1", port=37247)
    recording.add("network", "resolve", "blocked", host="ads.example", rule="deny: ads.example")
    recording.end()
    assert [(h["host"], h["connections"], h["received"], h["allow"]) for h in host.report()["hosts"]] == [
        ("big.example", 1, 5000, None),
        ("small.example", 2, 30, None),
        ("git.example", 0, 0, "--allow-host git.example:22"),
        ("ads.example", 0, 0, None),
    ]
    assert "refused  to allow it: --allow-host git.example:22" in host.sandbox("report").stdout


def test_a_compilers_parts_and_repeats_are_folded_and_counted(host):
    recording = Recording(host, ["make"])
    for number in range(5):
        compiler = recording.exec("cc", "-c", f"{number}.c")
        assembler = recording.exec("as", parent=compiler, program="/usr/bin/x86_64-linux-gnu-as")
    recording.exec("as", program=f"{host.project}/as")
    recording.end([Change("4.o", "created", "file", recording.seq(assembler))])
    assert tree(recording) == [
        (0, "make", {"cc": 2, "as": 2}),
        *((1, f"cc -c {number}.c", {"as": 1}) for number in range(3)),
        (1, "as", {}),
    ]
    assert build_report(recording.folder)["changes"][0]["command"] == "cc -c 4.c"


def test_an_agents_housekeeping_is_folded_unless_it_left_a_mark(host):
    recording = Recording(host, ["agent"], AGENT)
    recording.exec("git", "status")
    writer = recording.exec("git", "status", "--writes")
    recording.file("write", "/etc/x", "blocked", by=recording.exec("git", "status", "--refused"), rule="r")
    wrapper = recording.exec("git", "status", "--wraps")
    recording.exec(
        "git", "status", parent=recording.exec("bash", "-c", "setup; eval git status", parent=wrapper)
    )
    recording.end([Change("a", "modified", "file", recording.seq(writer))])
    assert tree(recording) == [
        (0, "agent", {"git": 2}),
        (1, "git status --writes", {}),
        (1, "git status --refused", {}),
        (1, "git status", {}),
        (2, "git status", {}),
    ]


def test_a_deep_refusal_is_shown_before_shallow_routine(host):
    recording = Recording(host)
    for name in ("a", "b", "c"):
        recording.exec(name)
    recording.exec("npm", "publish", parent=recording.exec("make"), outcome="blocked", rule="npm publish")
    assert tree(recording.end(), limit=4) == [
        (0, "sh", {"b": 1, "c": 1}),
        (1, "a", {}),
        (1, "make", {}),
        (2, "npm publish", {}),
    ]


def test_thousands_of_nested_processes_are_no_trouble(host):
    recording = Recording(host)
    parent = recording.root
    for _ in range(3000):
        parent = recording.exec("sh", parent=parent)
    recording.end()
    assert host.report()["processes"][-1]["depth"] == 3000
    assert "2,961 folded" in host.sandbox("report", check=True).stdout


def test_the_brief_form_is_40_lines_at_most_and_names_stay_text(host):
    markup = "`` <img src=x> [a](b) **c**\n# d"
    recording = Recording(host, ["`<b>"])
    for number in range(50):
        recording.add(
            "network", "connect", "blocked", recording.exec(markup), host=f"{number}{markup}", rule=markup
        )
    changes = [Change(f"{number}{markup}/Makefile", "modified", "file", 2) for number in range(50)]
    recording.end(changes)
    text = host.sandbox("report", "--brief", check=True).stdout
    assert len(text.splitlines()) <= 40
    assert text.endswith(f"`sandbox report {recording.id}`\n")
    assert "- build or CI: " in text
    tokens = [child for token in MarkdownIt().parse(text) for child in token.children or ()]
    assert not [t for t in tokens if t.type in ("html_inline", "link_open", "image")]
    assert not [t for t in tokens if t.type == "text" and "img" in t.content]
    assert all(line.isprintable() for line in host.sandbox("report", check=True).stdout.split("\n"))


def test_memory_does_not_follow_the_number_of_events(host):
    def peak(count):
        folder = with_writes(host, count).folder
        tracemalloc.start()
        assert build_report(folder)["totals"]["events"] == count + 3
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30_000) < 1.5 * peak(3000)


def test_two_forms_at_once_are_refused(host):
    with_writes(host, 1)
    result = host.sandbox("report", "--json", "--brief", refused=True)
    assert (result.returncode, result.stdout) == (125, "")
