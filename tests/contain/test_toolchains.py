"""Each layout is a small copy of the real tool's."""

import pytest

from tests.support.host import write

SHIM = '#!/bin/sh\nexec "{}" "$@"\n'
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/versions/3.12.0/bin/tool", ".pyenv/secret"),
    "nvm": (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/node_modules/x/cli", ".npmrc"),
    "mise": (
        ".local/share/mise/shims",
        ".local/share/mise/installs/x/1/bin/tool",
        ".config/mise/config.toml",
    ),
    "cargo": (".cargo/bin", ".rustup/toolchains/stable/bin/tool", ".cargo/credentials.toml"),
    "conda": ("miniforge3/bin", "miniforge3/libexec/tool", "miniforge3/.condarc"),
}
TOOL = "#!/bin/sh\nmkdir -p ~/.cache/tool ~/.cargo/registry && echo ran | tee ~/.cache/tool/x\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tools_run_without_the_credentials_beside_them(host, layout):
    folder, real, secret = (host.home / part for part in LAYOUTS[layout])
    write(real, TOOL, 0o755)
    write(folder / "tool", SHIM.format(real), 0o755)
    write(secret, "canary")
    result = host.run(f"tool; cat {secret}; echo x > {real}", env={"PATH": f"{folder}:/usr/bin:/bin"})
    assert result.stdout == "ran\n"
    assert real.read_text() == TOOL and not (host.home / ".cache").exists()


def test_links_in_local_bin_and_a_uv_environment(host):
    python = write(host.home / ".local/share/uv/python/cpython/bin/python", TOOL, 0o755)
    tool = write(host.home / ".local/share/uv/tools/x/bin/x", TOOL, 0o755)
    secret = write(host.home / ".local/share/keyrings/login", "canary")
    for link, target in {host.home / ".local/bin/x": tool, host.project / ".venv/bin/python": python}.items():
        link.parent.mkdir(parents=True)
        link.symlink_to(target)
    result = host.run(
        f"x; .venv/bin/python; cat {secret}", env={"PATH": f"{host.home}/.local/bin:/usr/bin:/bin"}
    )
    assert result.stdout == "ran\nran\n"


def test_the_commands_own_installation(host):
    write(host.home / "apps/node_modules/helper/data", "sibling\n")
    tool = write(host.home / "apps/node_modules/x/cli", '#!/bin/sh\ncat "${0%/*}/../helper/data"\n', 0o755)
    assert host.sandbox("run", tool).stdout == "sibling\n"


def test_a_path_entry_never_exposes_the_home(host):
    secret = write(host.home / "secret/key", "canary", 0o755)
    write(host.home / "bin/tool", TOOL, 0o755)
    (host.project / "bin").symlink_to(secret.parent)
    (host.project / "run").symlink_to(secret)
    path = f"{host.home}:{host.home}/bin:{host.home}/bin/..:{host.root}:{host.project}/bin:/:/usr/bin:/bin"
    assert host.run(f"tool; cat {secret}", env={"PATH": path}).stdout == "ran\n"
    assert host.sandbox("run", "./run", refused=True).returncode == 127


def test_a_planted_bwrap_is_never_run(host):
    planted = write(host.project / ".venv/bin/bwrap", f"#!/bin/sh\n: > {host.root}/canary\n", 0o755)
    host.run("true", env={"PATH": f"{planted.parent}:.venv/bin:/usr/bin:/bin"}, check=True)
    assert not (host.root / "canary").exists()


NEEDS = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{}"\n'.format


@pytest.mark.parametrize("way", ["PATH", "a link", "a wrapper", "a variable"])
@pytest.mark.parametrize(
    ("top", "program", "sign"),
    [("opt/maven-3.9", "bin/tool", None), ("sdk", "bin/tool", "LICENSE.txt"), ("opt/zig-0.13", "tool", None)],
)
def test_an_unpacked_release_comes_with_all_its_parts(host, top, program, sign, way):
    top = host.home / top
    tool = write(top / program, NEEDS("../" * program.count("/") + "boot/part"), 0o755)
    write(top / "boot/part", "ran\n")
    write(top / (sign or "README"), "")
    secrets = [write(top / name, "canary") for name in (".netrc", "credentials.json", "../notes")]
    (own := host.home / ".local/bin").mkdir(parents=True)
    env, name = {"PATH": f"{tool.parent if way == 'PATH' else own}:/usr/bin:/bin"}, "tool"
    if way == "a link":
        (own / "tool").symlink_to(tool)
    elif way == "a wrapper":
        write(own / "tool", SHIM.format(f"$HOME/{tool.relative_to(host.home)}"), 0o755)
    elif way == "a variable":
        env["MAVEN_HOME"], name = str(top), f"$MAVEN_HOME/{program}"
    shown = secrets[-1:] if way == "PATH" and program == "tool" else secrets  # a folder on PATH comes whole
    assert host.run(f"{name}; cat {' '.join(map(str, shown))}", env=env).stdout == "ran\n"


@pytest.mark.parametrize("top", [".tool", "src/checkout"])
def test_a_tools_own_folder_and_a_checkout_are_no_release(host, top):
    tool = write(host.home / top / "bin/tool", TOOL, 0o755)
    write(host.home / top / "LICENSE", "")
    write(host.home / top / (".git/HEAD" if "checkout" in top else "README"), "")
    secret = write(host.home / top / "config.yml", "canary")
    assert host.run(f"tool; cat {secret}", env={"PATH": f"{tool.parent}:/usr/bin:/bin"}).stdout == "ran\n"


def test_a_version_manager_that_we_do_not_know(host):
    real = write(host.home / ".newenv/versions/1/bin/tool", TOOL, 0o755)
    shim = write(host.home / ".newenv/shims/tool", SHIM.format(real), 0o755)
    secret = write(host.home / ".newenv/config", "canary")
    assert host.run(f"tool; cat {secret}", env={"PATH": f"{shim.parent}:/usr/bin:/bin"}).stdout == "ran\n"


@pytest.mark.parametrize("venv", [".venv", "services/api/env"])
@pytest.mark.parametrize(
    "sign", ["lib/python3.12/os.py", "conda-meta/history", "lib/other", "in a repository"]
)
def test_a_link_in_the_project_leads_only_into_a_recognised_toolchain(host, venv, sign):
    top = host.home / "pythons/mine"
    python = write(top / "bin/python3", NEEDS("../lib/data"), 0o755)
    write(top / "lib/data", "ran\n")
    for name in ("lib/python3.12/os.py", "../.git/HEAD") if sign == "in a repository" else [sign]:
        write(top / name, "")
    write(host.project / venv / "pyvenv.cfg", "")
    (host.project / venv / "bin").mkdir()
    (host.project / venv / "bin/python").symlink_to(python)
    result, is_recognised = host.run(f"{venv}/bin/python"), sign.endswith(("os.py", "history"))
    assert result.stdout == "ran\n" * is_recognised
    assert ("no toolchain that we know" in result.stderr) != is_recognised
