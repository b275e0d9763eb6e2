"""Real projects and their tools, fetched into the checkout's .cache/ before the network is cut."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.node import CACHE, install_from_conda_forge

SOURCES = CACHE / "sources"
DAY_TOOLS = ("uv", "pre-commit", "pnpm=10", "nodejs=22", "rust", "go-nocgo", "maven", "openjdk=17", "git-lfs")
MAVEN_PLUGINS = (
    "libmaven-compiler-plugin-java",
    "libmaven-resources-plugin-java",
    "libsurefire-java",
    "junit4",
)


_PIP = (sys.executable, "-m", "pip", "download", "--dest")


def once(name, make):
    """`make` fills the folder. One that it left half done is made again."""
    folder, done = SOURCES / name, SOURCES / f"{name}.done"
    if not done.exists():
        print(f"Preparing {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        run("chmod", "-R", "a+rX", folder)
        done.touch()
    return folder


def run(*command, **options):
    command = list(map(str, command))
    done = subprocess.run(
        command, umask=0o022, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def debian_source(package):
    """As its authors released it, without Debian's patches."""

    def fetch(folder):
        with tempfile.TemporaryDirectory(dir=SOURCES) as temporary:
            run("apt-get", *_source_lists(), "source", "--download-only", package, cwd=temporary)
            (archive,) = (path for path in Path(temporary).glob("*.orig.tar.*") if path.suffix != ".asc")
            _unpack(archive, folder)

    return once(package, fetch)


def debian_library(package, pattern):
    """One that is shipped as its source, as Rust's and Go's are."""

    def fetch(folder):
        with tempfile.TemporaryDirectory(dir=SOURCES) as temporary:
            run("apt-get", "download", package, cwd=temporary)
            run("dpkg", "--extract", *Path(temporary).glob("*.deb"), temporary)
            shutil.copytree(*Path(temporary).glob(pattern), folder, dirs_exist_ok=True)
        for archive in folder.glob("*.tar.gz"):
            run("tar", "-xf", archive, "--no-same-owner", "-C", folder)
            archive.unlink()

    return once(package, fetch)


def python_source(name, version):
    def fetch(folder):
        with tempfile.TemporaryDirectory(dir=SOURCES) as temporary:
            run(*_PIP, temporary, "--no-deps", f"--no-binary={name}", f"{name}=={version}")
            _unpack(*Path(temporary).glob("*.tar.gz"), folder)

    return once(name, fetch)


def _unpack(archive, folder):
    folder.mkdir(exist_ok=True)
    run("tar", "-xf", archive, "--no-same-owner", "--strip-components=1", "-C", folder)


def _source_lists():
    """Options for apt that turn the machine's own Debian entries into lists of sources, kept apart."""

    def options(folder):
        places = {
            "Etc::SourceList": "none",
            "Etc::SourceParts": "parts",
            "State::Lists": "lists",
            "Cache": ".",
        }
        return [f"-oDir::{key}={folder}/{name}" for key, name in places.items()]

    def update(folder):
        for name in ("parts", "lists/partial"):
            (folder / name).mkdir(parents=True)
        for file in (Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("debian.*")):
            if file.exists():
                text = re.sub(r"(?m)^(Types: )?deb(?= |$)( deb-src)?", r"\1deb-src", file.read_text())
                (folder / "parts" / file.name).write_text(text)
        run("apt-get", *options(folder), "update")

    if not shutil.which("apt-get"):
        raise SystemExit("this row takes its projects from Debian's source packages, and needs apt-get")
    return options(once("apt", update))


def git_with_its_tests():
    def build(folder):
        shutil.copytree(debian_source("git"), folder, symlinks=True, dirs_exist_ok=True)
        without = [f"NO_{part}=1" for part in ("CURL", "EXPAT", "GETTEXT", "OPENSSL", "TCLTK", "PYTHON")]
        run("make", f"-j{os.cpu_count()}", "CFLAGS=-O1", *without, "all", cwd=folder)

    return once("git-built", build)


def day_tools():
    def install(folder):
        folder.rmdir()
        install_from_conda_forge("the tools of a day's work", folder, *DAY_TOOLS)

    return once("day-tools", install)


def python_project():
    """more-itertools, and the wheels that its day needs."""

    def fetch(folder):
        run(*_PIP, folder / "wheels", "pytest", "flit_core<4", "pyflakes", "setuptools", "wheel")
        shutil.copytree(python_source("more-itertools", "10.5.0"), folder / "project")

    return once("python-day", fetch)


def node_project():
    """minimist, with a lock file and a store that holds husky and its test runner."""

    def fetch(folder):
        env = os.environ | {"PATH": f"{day_tools()}/bin:{os.environ['PATH']}", "CI": "1"}
        run("npm", "pack", "minimist@1.2.8", cwd=folder, env=env)
        _unpack(*folder.glob("*.tgz"), project := folder / "project")
        scripts, wanted = {"prepare": "husky", "test": "tape test/*.js"}, {"husky": "9.1.7", "tape": "5.9.0"}
        (project / "package.json").write_text(json.dumps({"scripts": scripts, "devDependencies": wanted}))
        run("pnpm", "install", "--ignore-scripts", f"--store-dir={folder}/store", cwd=project, env=env)
        shutil.rmtree(project / "node_modules")

    return once("node-day", fetch)


def maven_repository():
    """Debian's builds of Maven's plugins, with all that they depend on."""

    def fetch(folder):
        listed = run("apt-cache", "depends", "--recurse", "--important", *MAVEN_PLUGINS).split("\n")
        packages = {
            name for name in listed if re.fullmatch(r"lib[\w.+-]+-java|junit\d?|testng|ant|bsh", name)
        }
        with tempfile.TemporaryDirectory(dir=SOURCES) as temporary:
            run("apt-get", "download", *packages, cwd=temporary)
            for package in Path(temporary).glob("*.deb"):
                run("dpkg", "--extract", package, temporary)
            shared = Path(temporary, "usr/share/maven-repo")
            for path in shared.rglob("*"):
                if path.is_file():
                    (copy := folder / path.relative_to(shared)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)

    return once("maven-repository", fetch)
