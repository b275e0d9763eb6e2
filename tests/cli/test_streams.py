"""Output that cannot be written is an error of one line, found before anything is changed."""

import pytest

from tests.support.host import SANDBOX, Host, write

BROKEN = {">/dev/full": "No space left on device", ">&-": "Bad file descriptor"}
PRINTING = [
    "--help",
    "--version",
    "diff",
    "diff --stat",
    "explain",
    "import ../settings.json",
    "learn",
    "log",
    "ls",
    "profiles",
    "report",
    "report --json",
    "report --html -",
    "stop",
    "verify",
]


def shell(host, words):
    return host.outside("sh", "-c", f'"$0" {words}', SANDBOX)


def assert_unwritable(host, words, redirection):
    result = shell(host, f"{words} {redirection}")
    assert result.stderr == f"sandbox: cannot write to standard output: {BROKEN[redirection]}\n"
    assert result.returncode == 125


def files(host):
    return {
        path: path.read_bytes()
        for path in host.home.rglob("*")
        if path.is_file() and "cache" not in path.parts
    }


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("used"))
    write(host.project.parent / "settings.json", '{"permissions": {"deny": ["Bash(curl:*)"]}}')
    host.run("echo text > made", check=True)
    return host


@pytest.mark.parametrize("words", PRINTING)
def test_a_full_disk(used, words):
    assert_unwritable(used, words, ">/dev/full")


@pytest.mark.parametrize("words", ["--help", "diff", "log", "report --html -"])
def test_a_closed_output(used, words):
    assert_unwritable(used, words, ">&-")


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("undo --yes", []),
        ("apply --yes", ["--stage"]),
        ("discard --yes", ["--stage"]),
        ("gc --max-size 1", []),
        ("init", []),
        ("trust", []),
        ("run -d true", []),
    ],
    ids=str,
)
def test_nothing_is_changed_that_could_not_be_reported(host, words, flags):
    host.run("echo text > made", *flags, check=True)
    if words == "trust":
        write(host.project / ".sandbox.toml", "")
    before = files(host)
    for redirection in BROKEN:
        assert_unwritable(host, words, redirection)
        assert files(host) == before
    assert shell(host, words).returncode == 0 and files(host) != before
    shell(host, "stop")  # the detached one


def test_a_session_is_stopped_even_if_that_cannot_be_said(host):
    host.sandbox("run", "-d", "sleep", "600", check=True)
    assert_unwritable(host, "stop", ">/dev/full")
    assert "already ended" in host.sandbox("stop").stdout


def test_a_page_that_cannot_be_written_is_named(used):
    result = used.sandbox("report", "--html", "/dev/full", refused=True)
    assert (result.returncode, result.stderr) == (
        125,
        "sandbox: cannot write /dev/full: No space left on device\n",
    )


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_that_cannot_be_said_keeps_its_status_and_stays_out_of_the_output(used, redirection):
    result = shell(used, f"diff nonesuch {redirection}")
    assert (result.returncode, result.stdout) == (125, "")


@pytest.mark.parametrize(("words", "cause"), [("undo", "no answer came"), ("import -", "it is empty")])
def test_a_closed_input_is_an_empty_one(used, words, cause):
    result = shell(used, f"{words} <&-")
    assert result.returncode == 125 and cause in result.stderr and (used.project / "made").exists()
