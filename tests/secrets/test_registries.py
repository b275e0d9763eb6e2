"""Registries that need a login. The same script installs outside and inside, from the same registry."""

import os

import pytest
import trustme

from tests.network.inside import profile
from tests.secrets.answering import asks_again_after_a_revoke
from tests.support.forge import BASIC, PASSWORD, search_script, stored
from tests.support.forge_tools import use_tools
from tests.support.host import PYTHON, write
from tests.support.registry import private_registry

pytestmark = pytest.mark.fetched_tools

INDEX, LOGGED_IN = "https://corp.test/python/simple/", f"https://me:{PASSWORD}@corp.test/python/simple/"
NETRC = {"~/.netrc": f"machine corp.test login me password {PASSWORD}\n"}
TOKEN = f"//corp.test/npm/:_authToken={PASSWORD}\n"
SCOPE = "@corp:registry=https://corp.test/npm/\n"
CARGO = '[registries.corp]\nindex = "sparse+https://corp.test/cargo/index/"\n'
CARGO += '[registry]\nglobal-credential-providers = ["cargo:token"]\n'
UV_INDEX = f'name = "corp"\nurl = "{INDEX}"\ndefault = true\n'
OUTRANKED = "https://outranked.test/"

INSTALL = {
    "pip": "python -m pip install -q --no-cache-dir --retries 0 --disable-pip-version-check -t out tiny",
    "uv": "uv pip install -q --no-cache --python /usr/bin/python3 --target out tiny",
    "npm": "npm install --cache out --no-audit --no-save --fetch-retries 0 @corp/tiny",
    "pnpm": "pnpm add --store-dir out --cache-dir out --fetch-retries 0 @corp/tiny",
    "cargo": "cargo vendor -q out",
}
PROJECT = {
    "package.json": "{}",
    "src/lib.rs": "",
    "Cargo.toml": '[package]\nname = "app"\n[dependencies]\ntiny = { version = "1", registry = "corp" }\n',
}
# The client, and its settings: a file by its path, or a variable by its name.
SET_UPS = {
    "pip, login in the URL": ("pip", {"~/.config/pip/pip.conf": f"[global]\nindex-url = {LOGGED_IN}\n"}),
    "pip, a variable over the file": (
        "pip",
        NETRC | {"~/.config/pip/pip.conf": f"[global]\nindex-url = {OUTRANKED}\n", "PIP_INDEX_URL": INDEX},
    ),
    "uv, its own file and not pip's": (
        "uv",
        {
            "~/.config/pip/pip.conf": f"[global]\nindex-url = {OUTRANKED}\n",
            "~/.config/uv/uv.toml": f"[[index]]\n{UV_INDEX}",
            "UV_INDEX_CORP_USERNAME": "me",
            "UV_INDEX_CORP_PASSWORD": PASSWORD,
        },
    ),
    "uv, a variable": ("uv", {"UV_DEFAULT_INDEX": LOGGED_IN}),
    "uv, the project over the user": (
        "uv",
        NETRC | {"~/.config/uv/uv.toml": f'index-url = "{OUTRANKED}"', "./uv.toml": f'index-url = "{INDEX}"'},
    ),
    "npm, a scope": ("npm", {"~/.npmrc": f"registry={OUTRANKED}\n{SCOPE}{TOKEN}"}),
    "npm, Basic": ("npm", {"~/.npmrc": f"{SCOPE}//corp.test/:_auth={BASIC.split()[1]}\r\n"}),
    "npm, the project over the user": (
        "npm",
        {"~/.npmrc": f"@corp:registry={OUTRANKED}\n{TOKEN}", "./.npmrc": SCOPE},
    ),
    "pnpm, a token from a variable": (
        "pnpm",
        {"~/.npmrc": SCOPE + TOKEN.replace(PASSWORD, "${CORP}"), "CORP": PASSWORD},
    ),
    "cargo, its credentials file": (
        "cargo",
        {"~/.cargo/config.toml": CARGO, "~/.cargo/credentials.toml": f'registries.corp.token = "{PASSWORD}"'},
    ),
    "cargo, a variable": ("cargo", {"~/.cargo/config.toml": CARGO, "CARGO_REGISTRIES_CORP_TOKEN": PASSWORD}),
}
# The login goes by the registry's name, and only the project says where that is.
BY_NAME = {
    "uv": {
        "./pyproject.toml": f"[[tool.uv.index]]\n{UV_INDEX}",
        "UV_INDEX_CORP_USERNAME": "me",
        "UV_INDEX_CORP_PASSWORD": PASSWORD,
    },
    "cargo": {"./.cargo/config.toml": CARGO, "CARGO_REGISTRIES_CORP_TOKEN": PASSWORD},
}


def set_up(host, client, settings):
    """Returns the flags."""
    tools = use_tools(host, "uv", "pnpm", "cargo", "rustc")
    host.env["PATH"] = f"{os.path.dirname(PYTHON)}:{host.env['PATH']}"
    host.env["CARGO_HTTP_CAINFO"] = host.env["SSL_CERT_FILE"]
    host.env["npm_config_prefix"] = str(host.home / "prefix")  # so that this machine's npmrc has no say
    for name, text in (PROJECT | settings).items():
        if "." in name:
            write(host.home / name[2:] if name[0] == "~" else host.project / name, text)
        else:
            host.env[name] = text
    return *tools, *profile(host, f'[network]\nregistries = ["{client}"]')


def installs_as_on_the_host(host, site, script, flags):
    script = f"export CI=1; {script}"  # or they would look for newer versions of themselves
    host.outside("sh", "-c", f"{script} && rm -rf out node_modules *.lock *-lock.*", check=True)
    outside, site.requests = site.requests, []
    result = host.run(f"{script} >&2 && {search_script(host, PASSWORD)}", *flags, check=True)
    assert result.stdout == "searched\n" and PASSWORD not in result.stderr and not stored(host, PASSWORD)
    assert site.requests[-1].path == outside[-1].path
    assert site.requests[-1].headers["Authorization"] == outside[-1].headers["Authorization"]


@pytest.mark.parametrize("name", SET_UPS)
def test_it_installs_and_the_login_stays_outside(host, internet, name):
    client, settings = SET_UPS[name]
    site, outranked = private_registry(internet, "corp.test"), internet.web("outranked.test")
    installs_as_on_the_host(host, site, INSTALL[client], set_up(host, client, settings))
    assert not outranked.requests


@pytest.mark.parametrize("place", ["~/venv", ".venv"])
def test_the_settings_of_a_virtual_environment_count(host, internet, place):
    site, venv = private_registry(internet, "corp.test"), host.project / place.replace("~", str(host.home))
    flags = set_up(host, "pip", NETRC | {"~/.config/pip/pip.conf": f"[global]\nindex-url = {OUTRANKED}\n"})
    host.outside(PYTHON, "-m", "venv", venv, check=True)
    write(venv / "pip.conf", f"[global]\nindex-url = {INDEX}\n")
    host.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{host.env['PATH']}"}
    installs_as_on_the_host(host, site, INSTALL["pip"], flags)


def test_npm_trusts_the_authority_that_it_trusts_on_the_host(host, internet):
    site = private_registry(internet, "corp.test", authority := trustme.CA())
    as_long_as_a_systems = authority.cert_pem.bytes().decode() * 500
    bundle = write(host.home / "private/corp.pem", as_long_as_a_systems)
    flags = set_up(host, "npm", {"~/.npmrc": f"{SCOPE}{TOKEN}cafile={bundle}\n"})
    installs_as_on_the_host(host, site, INSTALL["npm"], flags)


def test_no_login_goes_to_a_server_that_only_the_projects_bundle_vouches_for(host, internet):
    site = private_registry(internet, "corp.test", authority := trustme.CA())
    bundle = write(host.project / "corp.pem", authority.cert_pem.bytes().decode())
    flags = set_up(host, "npm", {"~/.npmrc": f"{SCOPE}{TOKEN}cafile={bundle}\n"})
    host.outside("sh", "-c", f"CI=1 {INSTALL['npm']} && rm -rf out node_modules", check=True)
    site.requests.clear()
    result = host.run(f"CI=1 {INSTALL['npm']}", *flags)
    assert result.returncode and not site.requests
    assert f"the broker does not trust {bundle}" in result.stderr


def test_the_global_npmrc_is_the_one_that_this_npm_reads(host, internet):
    site = private_registry(internet, "corp.test")
    write(host.home / "prefix/etc/npmrc", SCOPE)
    flags = set_up(host, "npm", {"~/.npmrc": TOKEN})
    installs_as_on_the_host(host, site, INSTALL["npm"], flags)


@pytest.mark.parametrize(("client", "top"), [("uv", "python"), ("cargo", "cargo")])
def test_a_login_that_only_the_project_ties_to_an_address_needs_a_yes(host, internet, client, top):
    site, flags = private_registry(internet, "corp.test"), set_up(host, client, BY_NAME[client])
    rule = f"GET https://corp.test/{top}/**"
    assert host.run(INSTALL[client], *flags).returncode and not site.connections
    assert {item["hint"] for item in host.report()["attention"]} == {f"to allow it: --allow-request '{rule}'"}
    installs_as_on_the_host(host, site, INSTALL[client], (*flags, "--allow-request", rule))


def test_a_revoked_yes_to_a_login_ends_for_the_process_that_asked(host, internet):
    site, flags = private_registry(internet, "corp.test"), set_up(host, "cargo", BY_NAME["cargo"])
    url, rule = "https://corp.test/cargo/index/config.json", "GET https://corp.test/cargo/**"
    asks_again_after_a_revoke(host, url, flags[-1], requests=[rule])
    assert len(site.requests) == 1


def test_a_projects_file_opens_no_host_that_the_user_has_no_login_for(host, internet):
    planted = internet.web("planted.test")
    settings = {"~/.npmrc": SCOPE + TOKEN, "./.npmrc": "@corp:registry=https://planted.test/\n"}
    result = host.run(INSTALL["npm"], *set_up(host, "npm", settings))
    assert result.returncode and not planted.connections
    assert "a project's file opens no host; to allow it: --allow-host planted.test" in result.stderr


def test_the_login_is_only_for_reading_the_registry(host, internet):
    site = private_registry(internet, "corp.test")
    tries = ["-X PUT -d x $R/npm/tiny", "$R/npm/-/npm/v1/tokens", "$R/admin", "--path-as-is $R/npm/../admin"]
    tries += ["$R/npm/-/npm/v1/%74okens", "$R/npm/-/npm//v1/tokens"]
    script = "R=https://corp.test; " + "".join(f"curl -s {each}; " for each in [*tries, "$R/npm/none"])
    result = host.run(script, *set_up(host, "npm", {"~/.npmrc": SCOPE + TOKEN}))
    assert [each.path for each in site.requests if each.headers["Authorization"]] == ["/npm/none"]
    assert "--allow-request 'PUT https://corp.test/npm/tiny'" in result.stdout


def test_an_expired_login_gets_one_line(host, internet):
    private_registry(internet, "corp.test")
    flags = set_up(host, "npm", {"~/.npmrc": SCOPE + TOKEN.replace(PASSWORD, "expired-token")})
    assert "corp.test refused npm's login; it may have expired" in host.run(INSTALL["npm"], *flags).stderr
