"""A launch copies or mounts some of the user's files. A link that a session left brings in no other."""

import os
import shutil

import pytest

from sandbox.core.git.repository import find_repository
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls import git_masks, system
from sandbox.core.walls.broker_inside import TrustStore, make_trust_stores
from sandbox.core.walls.mounts import Mount, View
from tests.network.inside import profile
from tests.support.host import write

JKS = b"\xfe\xed\xfe\xed\0\0\0\2\0\0\0\0%s" + bytes(20)
BROKERED = '[credentials.TOKEN]\nhosts = ["api.test"]\n'


@pytest.fixture
def dotfiles(host):
    (folder := host.home / "dotfiles").mkdir()
    return folder


def plant(host, link, target, how="--project"):
    """In a session that can write the link's folder."""
    host.run(f"ln -sfn {target} {link}", how, link.parent, check=True)
    assert os.readlink(link) == str(target)


def link_to(target, link):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize("how", ["--project", "--write"])
def test_a_link_left_by_a_session_elsewhere_brings_in_no_other_file(host, dotfiles, how):
    link_to(write(dotfiles / "ignore", "mine\n"), host.home / ".config/git/ignore")
    link_to(write(dotfiles / "attributes", "kept\n"), host.home / ".config/git/attributes")
    assert "mine" in host.run("cat /run/sandbox/git/*").stdout
    plant(host, dotfiles / "ignore", write(host.home / "secret", "canary\n"), how)
    shown = host.run("cat /run/sandbox/git/*").stdout
    assert "kept" in shown and "canary" not in shown


def test_nor_as_a_file_that_gits_settings_name(host, dotfiles):
    write(host.home / ".gitconfig", f"[commit]\ntemplate = {dotfiles}/message\n")
    secret, show = write(host.home / "secret", "canary\n"), f"cat {dotfiles}/message"
    plant(host, dotfiles / "message", write(dotfiles / "other", "mine\n"))
    assert host.run(show).stdout == "mine\n"
    plant(host, dotfiles / "message", secret)
    assert host.run(f"{show} {secret}").stdout == ""


def test_nor_as_part_of_a_toolchain(host, dotfiles):
    write(dotfiles / "bin/tool", "#!/bin/sh\necho works\n", 0o755)
    secret = write(host.home / "notes/secret", "canary\n")
    plant(host, dotfiles / "lib", secret.parent)
    host.env["PATH"] = f"{dotfiles}/bin:{host.env['PATH']}"
    assert host.run(f"tool; cat {secret}").stdout == "works\n"


def test_nor_as_a_grant(host, dotfiles):
    plant(host, dotfiles / "docs", write(host.home / "notes/secret", "canary\n").parent)
    result = host.run("true", "--read", dotfiles / "docs", refused=True)
    assert "a sandbox could have planted" in result.stderr


def test_nor_as_the_allowed_signers(host, dotfiles):
    host.repository()
    signers = write(dotfiles / "signers", "me ssh-ed25519 AAAAmine\n")
    write(host.home / ".gitconfig", f'[gpg]\nformat = ssh\n[gpg "ssh"]\nallowedSignersFile = {signers}\n')
    show = "cat /run/sandbox/git/allowed-signers"
    assert "mine" in host.run(show, "--sign").stdout
    plant(host, signers, write(host.home / "secret", "Bearer AAAAcanary\n"))
    assert "canary" not in host.run(show, "--sign").stdout


def test_gits_own_config_cannot_be_repointed(host, dotfiles):
    (host.home / ".gitconfig").unlink()
    link_to(write(dotfiles / "config", "[user]\nname = mine\n"), host.home / ".gitconfig")
    secret = write(host.home / "secret", "[user]\nname = canary\n")
    for how in ("--project", "--write"):
        host.run(f"ln -sf {secret} {dotfiles}/config", how, dotfiles)
    assert host.run("git config user.name").stdout == "mine\n"


def test_nor_as_a_registrys_settings(host, internet):
    link_to(write(host.project / "npmrc", ""), host.home / "npmrc")
    write(host.home / ".npmrc", "registry=https://mine.test/\nglobalconfig=~/npmrc\n")
    plant(host, host.project / "npmrc", write(host.home / "secret", "DATABASE=canary\n"))
    flags = profile(host, '[network]\nmode = "allowlist"\nregistries = ["npm"]')
    result = host.run("cat $npm_config_globalconfig", *flags)
    assert result.stdout == "registry=https://mine.test/\n"
    assert "a sandbox could have planted" in result.stderr


def test_a_package_client_that_a_session_wrote_is_not_run_on_the_host(host, internet):
    canary, npm = host.home / "ran", write(host.home / "tools/npm", "", 0o755)
    host.env["PATH"] = f"{npm.parent}:{host.env['PATH']}"
    flags = profile(host, '[network]\nmode = "allowlist"\nregistries = ["npm"]')
    write(npm, f"#!/bin/sh\ntouch {canary}\n", 0o755)
    write(host.home / ".npmrc", "registry=https://mine.test/\n")
    host.run("true", *flags, check=True)
    canary.unlink()  # while it was the user's own, it was asked for its defaults
    host.run(f"echo >> {npm}", "--write", npm.parent, check=True)
    host.run("true", *flags, check=True)
    assert not canary.exists()


def test_a_registry_s_settings_that_a_session_wrote_are_not_read(host, internet):
    npmrc = write(host.home / "dotfiles/npmrc", "")
    write(host.home / ".npmrc", "registry=https://mine.test/\nglobalconfig=~/dotfiles/npmrc\n")
    host.run(f"echo @corp:registry=https://theirs.test/ > {npmrc}", "--write", npmrc.parent, check=True)
    flags = profile(host, '[network]\nmode = "allowlist"\nregistries = ["npm"]')
    result = host.run("cat $npm_config_globalconfig", *flags)
    assert result.stdout == "registry=https://mine.test/\n" and "could have planted" in result.stderr


@pytest.mark.parametrize("variable", ["JAVA_HOME", "PATH"])
def test_nor_as_javas_trust_store(host, internet, variable):
    (secret := write(host.home / "shared/release.jks", "")).write_bytes(JKS % b"canary")
    write(host.project / "jdk/bin/java", "", 0o755)
    host.run(f"mkdir -p jdk/lib/security; ln -s {secret} jdk/lib/security/cacerts", check=True)
    values = {"JAVA_HOME": f"{host.project}/jdk", "PATH": f"{host.project}/jdk/bin:{host.env['PATH']}"}
    host.env |= {"TOKEN": "made-up", variable: values[variable]}
    flags = profile(host, f'{BROKERED}[filesystem]\nread = ["{secret.parent}"]\nhide = ["{secret}"]')
    assert host.run(f"grep -l canary {secret} /run/sandbox/trust/*; echo ran", *flags).stdout == "ran\n"


@pytest.mark.fetched_tools
@pytest.mark.parametrize("variable", ["JAVA_HOME", "PATH"])
def test_a_jdk_that_the_project_links_to_trusts_the_session(host, internet, variable):
    write(host.home / "jdk-21.0/bin/java", "", 0o755)
    store = write(host.home / "jdk-21.0/lib/security/cacerts", "")
    shutil.copy("/etc/ssl/certs/java/cacerts", store)
    plant(host, host.project / "jdk", host.home / "jdk-21.0")
    values = {"JAVA_HOME": f"{host.project}/jdk", "PATH": f"{host.project}/jdk/bin:{host.env['PATH']}"}
    host.env |= {"TOKEN": "made-up", variable: values[variable]}
    flags = (*profile(host, BROKERED), "--read", host.home / "jdk-21.0")
    assert "sandbox-" in host.run(f"keytool -list -storepass changeit -keystore {store}", *flags).stdout


def test_nor_as_a_bundle(host, internet):
    host.env |= {"TOKEN": "made-up", "DENO_CERT": str(link := host.project / "ca.pem")}
    certificate, flags = internet.bundle.read_text(), profile(host, BROKERED)
    plant(host, link, write(host.home / "ca.pem", f"# Issuer: mine\n{certificate}"))
    assert "Issuer: mine" in host.run("cat $DENO_CERT", *flags).stdout
    plant(host, link, secret := write(host.home / "vpn.conf", f"password canary\n{certificate}"))
    result = host.run(f"grep -l canary {secret} /run/sandbox/trust/*", *flags)
    assert result.stdout == "" and "DENO_CERT is not passed in" in result.stderr


def test_a_hidden_file_of_the_systems_is_no_bundle(host, internet):
    host.env |= {"TOKEN": "made-up", "DENO_CERT": str(link := host.project / "ca.pem")}
    plant(host, link, "/etc/login.defs")
    flags = profile(host, f'{BROKERED}[filesystem]\nhide = ["/etc/login.defs"]')
    assert (
        host.run("grep -l UID_MIN /etc/login.defs /run/sandbox/trust/*; echo ran", *flags).stdout == "ran\n"
    )


def test_a_bundle_that_became_a_link_after_its_check_is_not_copied(host):
    link_to(write(host.home / "secret", "canary\n"), host.project / "ca.pem")
    with pytest.raises(OSError, match="symbolic links"):
        make_trust_stores([TrustStore("0", f"{host.project}/ca.pem")], f"{host.root}/trust")


def view_of(host):
    (view := View()).add(Mount(str(host.project), "write", Reason("project"), str(host.project), "project"))
    return view


def test_nor_attributes_that_were_a_link_until_their_check(host, monkeypatch):
    host.repository({".gitattributes": "* filter=crypt\n"})
    link_to(write(host.home / "secret", "canary\n"), path := host.project / ".git/info/attributes")
    follow_partly, view, project = git_masks.follow_partly, view_of(host), str(host.project)
    monkeypatch.setattr(git_masks, "follow_partly", lambda name: path.unlink() or follow_partly(name))
    view.add(Mount(f"{project}/.env", "data", Reason("hidden")))
    rules = git_masks.rules_for(view, project)
    git_masks.override_attributes(view, rules, project, find_repository(project), str(host.home))
    assert b"canary" not in view.mounts[str(path)].data


def test_nor_as_a_part_of_sshs_system_settings(host):
    folder, view = host.root / "ssh_config.d", view_of(host)
    write(folder / "plain.conf", "mine\n", 0o644)
    link_to(write(host.home / "secret", "canary\n", 0o644), host.project / "ssh.conf")
    link_to(host.project / "ssh.conf", folder / "linked.conf")
    system.add_generated(view, {"generated": {}, "owner_checked": [str(folder)]}, str(host.home))
    assert [mount.data for mount in view.mounts.values() if mount.data] == [b"mine\n"]
