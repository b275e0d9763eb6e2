"""Plugins, installed as real distributions and run by real sessions."""

import json
import textwrap

import psutil

from sandbox.session.plugin_host import ANSWER_SECONDS
from tests.support.host import eventually, write

ASKING = ("--ask", "touch")


def install(host, **bodies):
    """Each body is that of a subclass of Plugin. OUT is a folder for what it has to tell."""
    site = host.root / "site"
    head = f"import json, os, time\nfrom sandbox.plugins import Plugin\nOUT = {str(host.root)!r}\n"
    for name, body in bodies.items():
        indented = textwrap.indent(textwrap.dedent(body), "    ")
        write(site / f"{name}_plugin.py", f"{head}class It(Plugin):\n{indented}\n")
    entries = "".join(f"{name} = {name}_plugin:It\n" for name in bodies)
    write(site / "made_up-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: made-up\nVersion: 1\n")
    write(site / "made_up-1.dist-info/entry_points.txt", f"[sandbox.plugins]\n{entries}")
    host.env["PYTHONPATH"] = str(site)
    write(host.config / "config.toml", f"[session]\nplugins = {json.dumps(list(bodies))}\n")


COPYING = """
    events = []
    def on_event(self, event):
        print("noise")
        self.events.append(event)
    def close(self):
        with open(f"{OUT}/{self.session.id}.json", "w") as file:
            json.dump(self.events, file)
"""
HANGING = """
    def on_event(self, event):
        with open(f"{OUT}/pid", "w") as file:
            file.write(str(os.getpid()))
        time.sleep(200)
"""


def copied(host):
    return [json.loads(path.read_text()) for path in host.root.glob("*.json")]


def test_a_plugin_gets_every_event_in_order_and_only_when_switched_on(host):
    install(host, copying=COPYING)
    result = host.run("echo hello; for i in $(seq 600); do : > $i; done", "-q", check=True)
    assert (result.stdout, result.stderr) == ("hello\n", "")
    assert copied(host) == [host.events()] and copied(host)[0][-1]["action"] == "end"
    (host.config / "config.toml").unlink()
    host.run("true", check=True)
    assert len(copied(host)) == 1


def test_a_plugin_answers_requests_and_the_record_names_it(host):
    body = """
        def on_request(self, request):
            return "once" if request.subject.endswith(" yes") else "no"
    """
    install(host, judge=body)
    host.run("touch yes; touch other", *ASKING)
    assert [path.name for path in host.project.iterdir()] == ["yes"]
    answers = [(event["answer"], event["by"]) for event in host.events(action="answer")]
    assert answers[:2] == [("once", "plugin judge"), ("no", "plugin judge")]


def test_a_kind_of_request_that_does_not_exist_is_reported(host):
    install(host, judge=f"{COPYING}    request_kinds = ['comand']\n    def on_request(self, request): pass")
    assert "the kinds of request are" in host.run("true", check=True).stderr
    assert copied(host) == [host.events()]


def test_a_plugin_cannot_lift_a_deny(host):
    install(host, eager="def on_request(self, request): return 'session'")
    host.run("touch asked; mkdir denied", *ASKING, "--deny", "mkdir")
    assert [path.name for path in host.project.iterdir()] == ["asked"]


def test_plugins_that_fail_or_dawdle_allow_nothing_and_spoil_no_other(host):
    install(
        host,
        raising="def on_request(self, request): raise KeyError('oops')",
        truthy="def on_request(self, request): return True",
        lasting="def on_request(self, request): return 'always'",
        slow=f"def on_request(self, request): time.sleep({ANSWER_SECONDS * 20}); return 'once'",
        crashing="def on_request(self, request): os._exit(3)",
        copying=COPYING,
    )
    result = host.run("/usr/bin/touch asked; mkdir later; exit 7", *ASKING)
    assert result.returncode == 7 and [path.name for path in host.project.iterdir()] == ["later"]
    for problem in ("raising failed: KeyError: 'oops'", "returned True", "returned 'always'", "status 3"):
        assert problem in result.stderr
    assert copied(host) == [host.events()]


def test_a_plugin_that_hangs_stalls_nobody_and_is_ended(host):
    install(host, hanging=HANGING)
    with host.start("run", "sh", "-c", "read go; for i in $(seq 2000); do : > $i; done") as running:
        pid = int(eventually(lambda: (host.root / "pid").exists() and (host.root / "pid").read_text()))
        _, errors = running.communicate("go\n", timeout=100)
    assert running.returncode == 0 and len(list(host.project.iterdir())) == 2000
    assert "plugin hanging was too slow" in errors and not psutil.pid_exists(pid)


def test_an_error_on_one_event_does_not_lose_the_rest(host):
    install(host, copying=COPYING.replace('print("noise")', '1 / (event["seq"] - 1)'))
    assert "ZeroDivisionError" in host.run("true", check=True).stderr
    assert copied(host) == [host.events()[1:]]


def test_a_plugin_finishes_when_the_supervisor_is_killed(host):
    noting = COPYING.replace('print("noise")', 'open(f"{OUT}/supervisor", "w").write(str(os.getppid()))')
    install(host, copying=noting)
    noted = host.root / "supervisor"
    with host.start("run", "sleep", "100", aborted=True) as running:
        psutil.Process(int(eventually(lambda: noted.exists() and noted.read_text()))).kill()
        running.communicate(timeout=60)
    eventually(lambda: list(host.root.glob("*.json")))


def test_modules_in_the_project_are_not_imported(host):
    install(host, copying=COPYING)
    for name in ("copying_plugin.py", "json.py", "sandbox/__init__.py"):
        write(host.project / name, f"open({str(host.root / 'canary')!r}, 'w')")
    host.run("true", check=True)
    assert copied(host) and not (host.root / "canary").exists()


def test_an_unknown_plugin_stops_the_launch(host):
    write(host.config / "config.toml", '[session]\nplugins = ["absent"]\n')
    result = host.run("touch ran", refused=True)
    assert result.returncode == 125 and "no plugin 'absent'" in result.stderr
    assert not (host.project / "ran").exists()
