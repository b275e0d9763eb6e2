"""What each kind of act looks like in the record, at each level."""

import os

import pytest

from tests.support.host import PYTHON, eventually, write

BASIC = ["--observe", "basic", "-p", "unguarded"]


def execs(host):
    return {" ".join(event["argv"]): event for event in host.events(action="exec")}


def test_execs_have_arguments_folder_parent_and_status(host):
    host.run("mkdir sub; cd sub; env false 'a b' ''; no-such-command; (sh -c 'exit 7')")
    found = execs(host)
    shell = host.events(action="exec")[0]
    assert found.keys() - {" ".join(shell["argv"])} == {
        "mkdir sub",
        "env false a b ",
        "false a b ",
        "sh -c exit 7",
    }
    assert found["false a b "]["argv"] == ["false", "a b", ""]
    assert found["false a b "]["cwd"] == str(host.project / "sub")
    assert found["false a b "]["parent"] == found["env false a b "]["seq"]
    assert (shell["parent"], found["sh -c exit 7"]["parent"]) == (None, shell["seq"])
    statuses = {event["process"]: event["status"] for event in host.events(action="exit")}
    assert (statuses[found["false a b "]["seq"]], statuses[found["sh -c exit 7"]["seq"]]) == (1, 7)


def test_a_killed_process_has_its_exit(host):
    host.run("sh -c ': > f; kill -TERM $$'; sleep 0.1")
    (killed,) = host.events(action="exit", process=execs(host)["sh -c : > f; kill -TERM $$"]["seq"])
    tells = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)
    assert killed["status"] == (143 if tells else None)


def test_an_orphan_keeps_its_command(host):
    host.run("mkfifo go done; sh -c '(read x < go; echo x > late; echo > done) &' ; echo > go; read x < done")
    (created,) = host.events(action="create", path=str(host.project / "late"))
    assert host.events(seq=created["process"])[0]["argv"][2].startswith("(read")


def test_each_change_names_its_process(host):
    write(host.project / "old", "old")
    host.run(
        "mkdir d; tee d/a < old; cp d/a old; mv d e; ln -s old s; ln old h; chmod +x h; rm e/a; rmdir old"
    )
    seen = [
        (e["action"], os.path.relpath(e["path"], host.project), os.path.basename(e["program"]), e["outcome"])
        for e in host.events(kind="file")
    ]
    assert seen == [
        ("mkdir", "d", "mkdir", "done"),
        ("create", "d/a", "tee", "done"),
        ("write", "d/a", "tee", "done"),
        ("write", "old", "cp", "done"),
        ("rename", "d", "mv", "done"),
        ("link", "s", "ln", "done"),
        ("link", "h", "ln", "done"),
        ("attributes", "h", "chmod", "done"),
        ("delete", "e/a", "rm", "done"),
        ("delete", "old", "rmdir", "failed"),
    ]


def test_areas(host):
    host.run("touch a ~/b /tmp/c /dev/shm/d /usr/e")
    assert [e["area"] for e in host.events(action="create")] == [
        "project",
        "home",
        "scratch",
        "scratch",
        "outside",
    ]


def test_an_open_without_a_write_is_not_called_done(host):
    write(host.project / "a", "old")
    host.run(": >> a")
    assert [e["outcome"] for e in host.events(kind="file")] == ["unconfirmed"]


def test_the_users_edits_are_never_blamed_on_the_agent(host):
    write(host.project / "quiet/theirs", "old")
    session = host.start("run", "sh", "-c", "echo x > ours; echo ready; read go")
    session.stdout.readline()
    eventually(lambda: host.events(action="write"))
    write(host.project / "quiet/theirs", "new")
    write(host.project / "ours", "edited")
    session.communicate("\n")
    unknown = {os.path.basename(e["path"]): e.get("found") for e in host.events(action="write", process=None)}
    assert unknown == {"ours": None, "theirs": "closing pass"}


def test_a_file_that_the_user_moves_out_of_the_project_is_recorded(host):
    write(host.project / "theirs", "old")
    (granted := host.home / "granted").mkdir()
    script = f"touch ours {granted}/ours; echo ready; read go"
    session = host.start("run", "--write", str(granted), "sh", "-c", script)
    session.stdout.readline()
    (host.project / "theirs").rename(granted / "theirs")
    session.communicate("\n")
    assert [e["path"] for e in host.events(action="delete", process=None)] == [str(host.project / "theirs")]


def test_the_path_is_the_real_one_however_it_is_spelled(host):
    write(host.project / "real/deep/old", "")
    (host.project / "link").symlink_to("real")
    spellings = ["real/a", "link/b", "real//c", "real/./d", "link/deep/../e", "/proc/self/cwd/link/f"]
    host.run(f"mkdir {' '.join(spellings)} link/absent/g real/absent/h link/a")
    found = [(os.path.relpath(e["path"], host.project), e["outcome"]) for e in host.events(action="mkdir")]
    assert found == [(f"real/{name}", "done") for name in "abcdef"] + [
        (f"real/{name}", "failed") for name in ("absent/g", "absent/h", "a")
    ]


NETWORK = """
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
assert socket.socket().connect_ex(("203.0.113.7", 443))
sys.stdin.read()
"""


@pytest.mark.parametrize("level", ["light", "full"])
def test_connections_and_listening_ports(host, level):
    port = int(host.sandbox("run", "--observe", level, PYTHON, "-c", NETWORK, check=True).stdout)
    (process,) = (event["seq"] for event in host.events(action="exec"))
    assert host.events(action="listen", port=port, outcome="done", process=process)
    assert host.events(action="connect", host="203.0.113.7", port=443, outcome="blocked", process=process)


def test_reads_and_attempts_on_hidden_paths(host):
    for path in (host.project / "a", host.project / ".env", host.home / ".ssh/key"):
        write(path, "x")
    script = "cat a .env ~/.ssh/key absent"
    host.run(script, "--observe", "reads")
    reads = {
        os.path.basename(e["path"]): e["outcome"]
        for e in host.events(action="read")
        if str(host.home) in e["path"]
    }
    assert reads == {"a": "done", ".env": "blocked", "key": "blocked"}
    host.run(script)
    assert not host.events(action="read")


@pytest.mark.parametrize("flags", [["--observe", "light"], BASIC])
def test_coarser_levels_see_changes_without_their_process(host, flags):
    write(host.project / "deep/er/old", "")
    host.run("rm deep/er/old; mkdir -p x/y; echo x > x/y/new", *flags)
    seen = {
        (e["action"], os.path.relpath(e["path"], host.project))
        for e in host.events(kind="file", process=None)
    }
    assert {("delete", "deep/er/old"), ("mkdir", "x/y"), ("create", "x/y/new")} <= seen
    assert flags[1] in host.events(action="gap")[0]["missed"]


def test_the_basic_level_samples_processes_and_ports(host):
    session = host.start("run", *BASIC, PYTHON, "-c", NETWORK)
    port = int(session.stdout.readline())
    eventually(lambda: host.events(action="listen", port=port))
    session.communicate()
    assert [event["argv"][0] for event in host.events(action="exec")] == [PYTHON]


def test_cpu_and_peak_memory(host):
    work = "import time\nheld = b'x' * 80_000_000\nwhile time.process_time() < 0.4: pass"
    host.sandbox("run", PYTHON, "-c", work, check=True)
    (end,) = host.events(action="end")
    assert end["cpu"] >= 0.35 and end["peak_memory"] >= 80_000_000


def test_secret_values_are_redacted(host):
    env = {"GITHUB_TOKEN": "made-up-token-1"}
    script = 'env "Bearer $GITHUB_TOKEN" made-up-token-1; env DB_PASSWORD=made-up-2 true https://me:made-up-3@example.com'
    host.run(script + "; git push made-up-token-1", "--env", "GITHUB_TOKEN", env=env)
    assert any("Bearer [redacted GITHUB_TOKEN]" in event["argv"] for event in host.events(action="exec"))
    assert not [path for path in host.state.rglob("*") if path.is_file() and b"made-up" in path.read_bytes()]
