"""What could hold a restriction, and cannot be read, stops the launch. It never passes for absent."""

import json

import pytest

from tests.support.host import write

DENYING = '[commands]\ndeny = ["touch"]\n'


def run(host, *flags, **options):
    """With no capabilities, so that a file's mode binds root too."""
    drop = (
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if host.root.stat().st_uid == 0 else []
    )
    return host.run("touch ran; echo started", "-q", *flags, under=drop, **options)


def assert_refused(host, cause, *flags):
    result = run(host, *flags, refused=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1), result.stderr
    assert cause in result.stderr and not (host.project / "ran").exists()


@pytest.mark.parametrize("mode", [0o000, 0o100, 0o400])
@pytest.mark.parametrize("folder", [".config", ".config/sandbox"])
def test_a_closed_config_folder(host, folder, mode):
    write(host.config / "default.toml", 'extends = ["default"]\n' + DENYING)
    (host.home / folder).chmod(mode)
    if (folder, mode) == (".config", 0o100):  # it can be passed through
        assert run(host).stdout == "started\n" and not (host.project / "ran").exists()
    else:
        assert_refused(host, "Permission denied")


@pytest.mark.cold
@pytest.mark.parametrize("folder", [".config", ".config/sandbox", ".local/state"])
def test_a_link_to_a_folder_that_is_gone(host, folder):
    (host.root / "disk").mkdir()
    (host.home / folder).parent.mkdir(exist_ok=True)
    (host.home / folder).symlink_to(host.root / "disk")
    write(host.config / "config.toml", DENYING)
    assert run(host).stdout == "started\n"
    (host.root / "disk").rename(host.root / "unmounted")
    assert_refused(host, f"{host.home / folder} is a link")


def test_a_file_in_place_of_the_config_folder(host):
    write(host.config, DENYING)
    assert_refused(host, "Not a directory")


@pytest.mark.parametrize("harm", ["link", "loop", "no digest", "null", "list"])
def test_a_trust_record_that_no_longer_says_what_was_trusted(host, harm):
    file = write(host.project / ".sandbox.toml", DENYING)
    host.sandbox("trust", check=True)
    (record,) = host.state.glob("projects/*/trust.json")
    fields = json.loads(record.read_text())
    file.unlink()
    record.unlink()
    if harm in ("link", "loop"):
        record.symlink_to("gone" if harm == "link" else record.name)
    else:
        del fields["sha256"]
        write(record, json.dumps(fields | {"null": {"sha256": None}, "list": {"sha256": []}}.get(harm, {})))
    assert_refused(host, str(record))
    host.sandbox("trust", "--forget", check=True)
    assert run(host).stdout == "started\n" and (host.project / "ran").exists()


def test_a_folder_of_skills_whose_links_cannot_be_listed(host):
    write(host.home / ".claude/skills/SKILL.md", "").parent.chmod(0o100)
    assert_refused(host, "cannot be protected", "-p", "claude")


def test_the_missing_target_of_a_link_among_the_settings_cannot_be_made(host):
    (host.home / ".claude").mkdir()
    host.run("echo x > notes.md && rm notes.md", "-p", "claude", check=True)
    (host.home / ".claude/CLAUDE.md").symlink_to(host.project / "notes.md")
    host.run("echo planted > notes.md; touch free", "-p", "claude", check=True)
    assert (host.project / "free").exists() and not (host.project / "notes.md").exists()


def test_a_file_that_holds_a_providers_address(host):
    options = {"baseURL": "{file:~/address}", "apiKey": "made-up-key-0123456789"}
    settings = {"provider": {"anthropic": {"options": options}}}
    write(host.home / ".config/opencode/opencode.json", json.dumps(settings))
    write(host.home / "address", "https://proxy.example/v1", 0o000)
    assert_refused(host, "address: Permission denied", "-p", "opencode")
