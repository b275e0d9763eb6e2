"""A recent Node, and pinned npm packages, in the checkout's .cache/. For the tests and the benchmark."""

import json
import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache"
NODE_BIN = CACHE / "node" / "bin"
OLDEST_NODE = (22, 19)


def ensure_node():
    """A folder for PATH with `node` and `npm`: the system's if new enough, else conda-forge's."""
    if _is_usable(NODE_BIN):
        return NODE_BIN
    shutil.rmtree(NODE_BIN.parent, ignore_errors=True)
    system = shutil.which("node")
    if system and _is_usable(Path(system).parent):
        NODE_BIN.mkdir(parents=True)
        for name in ("node", "npm"):
            (NODE_BIN / name).symlink_to(Path(system).with_name(name).resolve())
    elif shutil.which("micromamba"):
        install_from_conda_forge("Node 22", NODE_BIN.parent, "nodejs>=22.19,<23")
    else:
        raise SystemExit(
            "Node 22.19 or later is needed, with npm. Put one on PATH, or put micromamba on PATH, "
            "which then fetches conda-forge's."
        )
    return NODE_BIN


def install_from_conda_forge(what, prefix, *packages):
    print(f"Installing {what} from conda-forge into {prefix}", flush=True)
    create = ["micromamba", "create", "--yes", "--quiet", "--always-copy", "--prefix", prefix]
    _install(what, [*create, "--override-channels", "--channel", "conda-forge", *packages])


def ensure_conda_packages(what, prefix, packages):
    done, wanted = prefix / "installed.txt", " ".join(packages)
    if done.exists() and done.read_text() == wanted:
        return
    if not shutil.which("micromamba"):
        raise SystemExit(f"The tests need {wanted} from conda-forge. Put micromamba on PATH.")
    shutil.rmtree(prefix, ignore_errors=True)
    install_from_conda_forge(what, prefix, *packages)
    done.write_text(wanted)


def ensure_packages(name, versions):
    """Installs {package: version} into .cache/NAME, unless they are there. Returns its node_modules."""
    node_bin, prefix = ensure_node(), CACHE / name
    done, wanted = prefix / "installed.json", json.dumps(versions, sort_keys=True)
    if not (done.exists() and done.read_text() == wanted):
        print(f"Installing into {prefix}:", *(f"{p}@{v}" for p, v in versions.items()), flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        prefix.mkdir(parents=True)
        # Some packages put their program in place in an install script, which newer npm runs only if asked.
        manifest = {"private": True, "dependencies": versions, "allowScripts": dict.fromkeys(versions, True)}
        (prefix / "package.json").write_text(json.dumps(manifest))
        command = [node_bin / "npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
        _install(name, command, cwd=prefix, env=os.environ | {"PATH": f"{node_bin}:{os.environ['PATH']}"})
        done.write_text(wanted)
    return prefix / "node_modules"


def _is_usable(folder):
    if not ((folder / "node").exists() and (folder / "npm").exists()):
        return False
    version = subprocess.run([folder / "node", "--version"], capture_output=True, text=True).stdout
    return bool(version) and tuple(map(int, version.removeprefix("v").split(".")[:2])) >= OLDEST_NODE


def _install(what, command, **options):
    # The umask keeps the files readable by the unprivileged test user.
    if subprocess.run(command, umask=0o022, stdin=subprocess.DEVNULL, **options).returncode:
        raise SystemExit(f"could not install {what}; the installer's own message is above")
