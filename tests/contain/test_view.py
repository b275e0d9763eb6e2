"""The view from inside: files, the home, the environment and host sockets."""

import os
import socket
import subprocess

import pytest

from tests.support.host import PYTHON, write


def test_only_the_project_is_writable(host):
    sibling = write(host.project.parent / "other" / "file", "before")
    script = f"echo new > made; echo after > {sibling}; echo x > ../beside; echo x > ~/.bashrc"
    assert "../beside: Read-only file system" in host.run(script).stderr
    assert (host.project / "made").read_text() == "new\n"
    assert sibling.read_text() == "before"
    assert not (host.project.parent / "beside").exists()
    assert not (host.home / ".bashrc").exists()
    blocked = {e["path"]: e["rule"] for e in host.events(outcome="blocked")}
    assert blocked == dict.fromkeys(
        [str(sibling), str(host.project.parent / "beside")], "outside the project"
    )
    host.outside("sh", "-c", script, check=True)
    assert sibling.read_text() == "after\n"


def test_the_real_home_is_absent(host):
    key = write(host.home / ".ssh/id_ed25519", "canary")
    (host.project / "link").symlink_to(key)
    script = f"cat {key} link /proc/1/root{key}; ls -AR ~"
    assert "canary" in host.outside("sh", "-c", script).stdout
    result = host.run(script)
    assert "canary" not in result.stdout and ".ssh" not in result.stdout


def test_the_private_home_persists_for_one_project(host):
    save = "mkdir ~/.tool.lock && echo kept > ~/.tool.tmp && mv ~/.tool.tmp ~/.tool && rmdir ~/.tool.lock"
    host.run(save, check=True)
    assert host.run("cat ~/.tool").stdout == "kept\n"
    assert host.run("cat ~/.tool", "--fresh-home").returncode == 1
    (other := host.home / "work" / "other").mkdir()
    assert host.run("cat ~/.tool", cwd=other).returncode == 1
    assert not (host.home / ".tool").exists()


def test_a_fresh_home_is_thrown_away(host):
    host.run("mkdir ~/closed && echo x > ~/closed/gone && chmod 0 ~/closed", "--fresh-home", check=True)
    assert not list(host.state.glob("sessions/*/fresh"))


def test_tmp_is_private_whatever_the_hosts_tmpdir(host):
    (host.root / "tmp").mkdir()
    result = host.run("ls -A /tmp /dev/shm; mktemp", "-q", env={"TMPDIR": str(host.root / "tmp")}, check=True)
    *listing, made = result.stdout.split()
    assert listing == ["/dev/shm:", "/tmp:"]
    assert made.startswith("/tmp/") and not os.path.exists(made)


def test_read_and_write_grants(host):
    notes, out = write(host.home / "notes/a", "note"), host.home / "out"
    out.mkdir()
    result = host.run(f"cat {notes}; echo x > {notes}; echo y > {out}/b", "--read", "~/notes", "--write", out)
    assert result.stdout == "note" and notes.read_text() == "note"
    assert (out / "b").read_text() == "y\n"
    assert "--read" in host.events(outcome="blocked")[0]["rule"]
    assert host.events(action="create", outcome="done")[0]["area"] == "granted"


def test_readonly_profile(host):
    write(host.project / "a", "kept")
    assert host.run("cat a; rm a; touch b", "-p", "readonly").stdout == "kept"
    assert os.listdir(host.project) == ["a"]
    assert len(host.events(outcome="blocked")) == 2


@pytest.mark.parametrize("flag", ["--read", "--write", "--project"])
def test_no_grant_exposes_our_own_folders(host, flag):
    config = write(host.config / "config.toml", "# canary\n")
    host.run("true")
    script = (
        f"cat {config}; ls {host.state}/sessions; echo x > {config}; mv ~/.config ~/.moved; cat ~/.gitconfig"
    )
    result = host.run(script, flag, host.home)
    assert result.stdout == (host.home / ".gitconfig").read_text()
    assert config.read_text() == "# canary\n"
    for folder in (host.state / "sessions", host.config):
        refused = host.run("true", flag, folder, refused=True)
        assert refused.returncode == 125 and "own folder" in refused.stderr


def test_the_whole_host_read_only(host):
    assert host.run("test -d /var/log").returncode == 1
    host.run("test -d /var/log && ! test -w /var/log && touch made", "--read", "/", timeout=30, check=True)
    assert (host.project / "made").exists()


def test_a_grant_never_follows_a_planted_link(host):
    write(host.home / ".ssh/key", "canary")
    (host.project / "data").symlink_to(host.home / ".ssh")
    result = host.run("cat data/key", "--read", "data", refused=True)
    assert result.returncode == 125 and "planted" in result.stderr
    assert host.run("cat data/key", "--read", "~/.ssh").stdout == "canary"


def test_the_home_is_a_project_only_when_named(host):
    assert host.run("true", cwd=host.home, refused=True).returncode == 125
    assert host.run("true", cwd="/", refused=True).returncode == 125
    assert host.run("touch made", "--project", host.home, cwd=host.home).returncode == 0
    assert (host.home / "made").exists()


def test_commands_find_their_project_from_a_subfolder(host):
    """Also without git, and when the home is a dotfiles repository."""
    host.git("init", "-q", host.home)
    host.run("mkdir sub", check=True)
    shown = host.sandbox("report", cwd=host.project / "sub", check=True).stdout
    assert f"project  {host.project}\n" in shown


def test_the_environment_is_an_allowlist(host):
    env = {"AWS_SECRET_ACCESS_KEY": "canary-value", "EDITOR": "ed", "LANG": "C.UTF-8"}
    script = "env; cat /proc/*/environ /proc/*/cmdline"
    seen = host.run(script, "--env", "EDITOR", "--env", "A=b c", env=env).stdout
    assert {"EDITOR=ed", "A=b c", "LANG=C.UTF-8"} <= set(seen.splitlines())
    assert "canary-value" not in seen
    assert "canary-value" in host.outside("sh", "-c", "env", env=env).stdout


def test_every_namespace_is_new(host):
    names = ["user", "mnt", "pid", "ipc", "uts", "cgroup", "net"]
    inside = host.sandbox("run", "readlink", *(f"/proc/self/ns/{name}" for name in names)).stdout.split()
    assert len(inside) == len(names)
    assert not set(inside) & {os.readlink(f"/proc/self/ns/{name}") for name in names}


def test_host_processes_are_out_of_reach(host):
    with subprocess.Popen(["sleep", "60"]) as bystander:
        host.run(f"kill -9 {bystander.pid}; kill -9 -1")
        assert bystander.poll() is None
        host.outside("sh", "-c", f"kill -9 {bystander.pid}", check=True)


def test_no_capabilities_and_no_new_privileges(host):
    witness = """
import prctl
sets = (prctl.cap_effective, prctl.cap_permitted, prctl.cap_inheritable, prctl.capbset)
print(any(getattr(each, name) for each in sets for name in prctl.ALL_CAP_NAMES), prctl.get_no_new_privs())
"""
    assert host.sandbox("run", PYTHON, "-c", witness).stdout == "False 1\n"
    assert host.outside(PYTHON, "-c", witness).stdout == "True 0\n"


def test_what_only_root_may_read_in_etc_stays_closed(host):
    assert host.run("wc -c < /etc/shadow || echo 0").stdout == "0\n"
    assert os.stat("/etc/shadow").st_size > 0


def test_ssh_accepts_its_system_configuration(host):
    assert "hostname example.com" in host.sandbox("run", "ssh", "-G", "example.com", check=True).stdout


CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', '\\0'))"


@pytest.mark.parametrize("kind", ["path", "abstract", "read-only mount"])
def test_a_host_socket_is_unreachable(host, kind):
    (folder := host.home / "s").mkdir()
    name = f"@canary{os.getpid()}" if kind == "abstract" else "../../s/k"
    with socket.socket(socket.AF_UNIX) as server, open(os.devnull):
        fd = os.open(folder, os.O_PATH)
        server.bind(name.replace("@", "\0") if kind == "abstract" else f"/proc/self/fd/{fd}/k")
        os.close(fd)
        server.listen()
        server.setblocking(False)
        flags = ["--read", folder] * (kind == "read-only mount")
        assert host.sandbox("run", *flags, PYTHON, "-c", CONNECT, name).returncode == 1
        with pytest.raises(BlockingIOError):
            server.accept()
        if kind == "abstract":
            host.outside(PYTHON, "-c", CONNECT, name, check=True)
        else:
            host.sandbox("run", "--read", folder / "k", PYTHON, "-c", CONNECT, name, check=True)
        server.accept()[0].close()


def test_the_ssh_agent_is_opt_in(host):
    path = f"/tmp/agent-{os.getpid()}-{os.urandom(4).hex()}"
    profile = write(host.root / "p.toml", "[filesystem]\nssh_agent = true\n")
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            env = {"SSH_AUTH_SOCK": path}
            assert host.run("ssh-add -l", env=env).returncode == 2
            assert "no identities" in host.run("ssh-add -l", "-p", profile, env=env).stdout
        finally:
            agent.terminate()


def test_gpu_devices_are_opt_in(host):
    """A private /dev stands in for a machine that has one."""
    profile = write(host.root / "p.toml", "[filesystem]\ngpu = true\n")
    machine = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "--dev-bind", "/dev/zero", "/dev/nvidia0"]
    assert host.sandbox("run", "test", "-c", "/dev/nvidia0", under=machine).returncode == 1
    run = [*machine, PYTHON, "-m", "sandbox", "run"]
    assert host.outside(*run, "-p", profile, "test", "-c", "/dev/nvidia0").returncode == 0


def test_an_inherited_descriptor_stays_outside(host):
    with open(write(host.home / "secret", "canary")) as file:
        script, kept = f"cat /proc/self/fd/{file.fileno()}", {"pass_fds": [file.fileno()]}
        assert host.run(script, **kept).stdout == ""
        assert host.outside("sh", "-c", script, **kept).stdout == "canary"


def test_links_planted_in_the_private_home_create_nothing_outside(host):
    tool = write(host.home / "tools/deep/bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    (target := host.root / "target").mkdir()
    host.run(f"ln -s /oldroot{target} ~/tools", check=True)
    assert host.run("tool", env={"PATH": f"{tool.parent}:/usr/bin:/bin"}).stdout == "ran\n"
    assert os.listdir(target) == []


@pytest.mark.cold
def test_a_run_leaves_no_trace(host):
    host.repository()
    write(host.project / ".env", "A=1")

    def listing():
        return {path for path in host.home.rglob("*") if ".local" not in path.parts}

    before = listing()
    host.run("true", "--hide", "absent", check=True)
    assert listing() == before


def test_a_grant_leaves_nothing_in_the_private_home(host):
    note, folder = write(host.home / "notes/deep/todo", "text\n"), write(host.home / "lib/f", "").parent
    assert host.run(f"cat {note}", "--read", note, "--write", folder).stdout == "text\n"
    assert host.run("ls ~").stdout == "work\n"
