"""Scripts that use the release's flags and profile keys, or read its JSON, still work."""

import json
import tomllib
from pathlib import Path

import pytest

from tests.compat.consumers import lost, printed_json, python
from tests.support.host import Host, eventually, write
from tests.support.servers import Internet

EVERY_KEY = Path(__file__).with_name("every_key.toml")

# These differ from run to run, so only their types are compared.
VARYING = {"id", "session", "stage", "time", "started", "ended", "duration", "cpu", "peak_memory", "head"}
VARYING |= {"seq", "pid", "process", "parent", "events", "unconfirmed", "size", "sent", "received", "seconds"}
VARYING |= {"check_session", "layers", "plan"}

WORK = """
    echo new > edited; rm deleted; mv old renamed; mkdir folder; ln -s edited link; chmod +x edited
    echo x > ../outside; echo x > .envrc; /usr/bin/rmdir folder; /usr/bin/tee asked
    curl -so /dev/null http://a.test/; curl -s http://b.test/; exit 3"""


def steady(value, host):
    """JSON without what belongs to one run."""
    if isinstance(value, dict):
        return {
            key: type_of(each)
            if key in VARYING and not (key == "session" and "id" in each)
            else steady(each, host)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [steady(each, host) for each in value]
    return value.replace(str(host.root), "ROOT") if isinstance(value, str) else value


def type_of(value):
    return (
        {key: type_of(each) for key, each in value.items()}
        if isinstance(value, dict)
        else type(value).__name__
    )


@pytest.fixture
def both(host, released_program):
    """Two users, of whom the first runs the release."""
    earlier = Host(host.root / "earlier")
    earlier.program = released_program
    return earlier, host


def test_the_same_work_gives_the_same_json_and_patch(both, tmp_path):
    def outputs(host):
        for name in ("edited", "deleted", "old"):
            write(host.project / name, f"{name}\n")
        host.run(WORK, "--name", "job", "--allow-host", "a.test", "--deny", "rmdir", "--ask", "tee")
        printed = {command: printed_json(host, command) for command in ("log", "report", "ls")}
        return steady(printed | {"diff": host.sandbox("diff", check=True).stdout}, host)

    with Internet(tmp_path) as internet:
        internet.web("a.test", ports=[80])
        old, new = map(outputs, both)
    old_events, new_events = old.pop("log"), new.pop("log")
    assert {event["kind"] for event in old_events} == {"session", "process", "file", "network", "policy"}
    # Events stand in the order in which their outcomes became known, which varies.
    assert [event for event in old_events if all(lost(event, other) for other in new_events)] == []
    # A write to a protected path is held now, so its item names the path and gives other advice.
    (item,) = (item for item in new["report"]["attention"] if item["held"])
    assert item["paths"] == [".envrc"] and "apply --protected" in item["hint"]
    item.update(
        paths=[], hint=next(i["hint"] for i in old["report"]["attention"] if i["subject"] == ".envrc")
    )
    assert lost(old, new) == []


def test_requests_are_listed_and_answered_the_same_way(both):
    def outputs(host):
        script = "for name in a b c d; do /usr/bin/touch $name; done"
        session = host.sandbox("run", "-d", "--ask", "touch", "sh", "-c", script, check=True).stdout.strip()
        listed = []
        try:
            for answer in (["reject"], ["approve", "--request", "2"], ["grant", "--allow", "touch"]):
                listed += eventually(lambda: printed_json(host, "pending", session))
                host.sandbox(*answer, session, check=True)
            host.sandbox("log", "--follow", session, check=True)
        finally:
            host.sandbox("stop", session, check=True)
        assert sorted(path.name for path in host.project.iterdir()) == ["b", "c", "d"]
        return steady(listed, host)

    assert lost(*map(outputs, both)) == []


def test_a_comparison_gives_the_same_json(both):
    def outputs(host):
        host.repository()
        write(host.config / "robo.toml", '[agent]\nname = "robo"\nheadless = "{prompt}"\n')
        robo = write(host.root / "tools/bin/robo", '#!/bin/sh\necho "$1" > answer\n', 0o755)
        env = {"PATH": f"{robo.parent}:/usr/bin:/bin"}
        printed = host.sandbox(
            "compare", "--agent", "robo", "--check", "grep 42 answer", "--json", "42", env=env, check=True
        )
        return steady(json.loads(printed.stdout), host)

    assert lost(*map(outputs, both)) == []


def test_every_flag_of_run(either):
    host = either
    note, out = write(host.home / "notes/a", "note\n"), write(host.home / "out/a", "")
    write(host.project / "secret", "canary\n")
    flags = f"""
        -q -p default --profile=irreversible --project . --read {note} --write {out.parent} --hide secret
        --stage --fresh-home --env A=set --net allowlist --allow-host a.test --host-port 5432 --publish 3000
        --allow ls --ask mkdir --deny rm --observe reads --timeout 1h --memory 1GiB --max-processes 100
        --name job""".split()
    result = host.run(f"cat {note} secret; echo $A | tee {out} staged; mkdir x || rm staged", *flags)
    assert (result.returncode, result.stdout, out.read_text()) == (126, "note\nset\n", "set\n")
    assert not (host.project / "staged").exists()
    assert host.run("cat staged", "--in-stage", "job", "--quiet").stdout == "set\n"


def test_the_profile_of_every_key_leaves_none_out(release):
    program = "import json, sandbox.policy.schema as s; print(json.dumps(s.Profile.model_json_schema()))"
    schema = json.loads(python(release, "-c", program).stdout)

    def tables(table):
        yield table
        for value in table.values():
            yield from tables(value) if isinstance(value, dict) else ()

    ours = [set(table) for table in tables(tomllib.loads(EVERY_KEY.read_text()))]
    theirs = [
        set(model["properties"]) for model in (schema, *schema["$defs"].values()) if "properties" in model
    ]
    assert len(theirs) > 10 and [keys for keys in theirs if keys not in ours] == []


def test_every_profile_key(either):
    host = either
    write(host.config / "robo.toml", EVERY_KEY.read_text())
    for name in ("notes/a", "out/a", "work/app/secret", "work/app/kept", "work/app/free", "work/app/.env"):
        write(host.home / name, f"{name}\n")
    write(host.home / ".robo/config.json", '{"colour": "red", "hooks": "x", "other": 1}')
    script = f"""#!/bin/sh
        echo $* $PASSED $SET $ROBO_AUTO $ROBO_UPDATES $ROBO_MODEL \\
            $(cat ~/.robo/seen {host.home}/notes/a secret .env)
        for path in kept free {host.home}/out/a; do echo new > $path; done; rm free; mkdir asked
        tr -d ' \\n' < ~/.robo/config.json; echo; env"""
    robo = write(host.root / "tools/bin/robo", script, 0o755)
    env = {"PASSED": "passed", "SERVICE_TOKEN": "made-up-token", "ROBO_KEY": "made-up-key"}
    first, settings, *variables = host.sandbox("run", "--auto", robo, env=env).stdout.splitlines()

    assert first == "--plain --yes passed set auto off small yes notes/a work/app/.env"
    assert settings == '{"colour":"red"}'
    assert {"SERVICE_URL", "SERVICE_TOKEN", "ROBO_URL", "ROBO_KEY"} <= {
        v.partition("=")[0] for v in variables
    }
    assert not {f"{name}={env[name]}" for name in ("SERVICE_TOKEN", "ROBO_KEY")} & set(variables)
    written = [
        path.read_text() for path in (host.project / "kept", host.project / "free", host.home / "out/a")
    ]
    assert written == ["work/app/kept\n", "new\n", "new\n"] and not (host.project / "asked").exists()


def test_a_users_copies_of_the_released_profiles_still_load(host, released_program):
    shipped = list(released_program.parents[1].glob("lib/*/site-packages/sandbox/data/profiles/*.toml"))
    names = {line.split()[0] for line in host.sandbox("profiles", check=True).stdout.splitlines()}
    assert len(shipped) > 10 and {path.stem for path in shipped} <= names
    for path in shipped:
        write(host.config / path.name, path.read_text())
    listed = host.sandbox("profiles", check=True).stdout
    assert listed.count(str(host.config)) == len(shipped) and "broken" not in listed
    assert host.run("echo ran").stdout == "ran\n"
