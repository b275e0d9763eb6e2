"""A day's work on real projects, outside and inside, with the results compared."""

import hashlib
import os
import re
import shutil
from typing import NamedTuple

from bench import sources
from bench.figures import expect, judge
from sandbox.core.linux.beneath import remove_tree

DATE = "2020-01-01T00:00:00Z"
BUILT = (".venv", "node_modules", "target", "__pycache__", ".pytest_cache", ".git")

# The user's branches differ in protected files.
HISTORY = f"""git init -q -b main; mkdir -p .vscode; echo 1 > .vscode/settings.json; echo A=1 > .envrc
    printf '%s\\n' {" ".join(BUILT)} >> .gitignore; git add -A; git commit -qm start
    git switch -qc upstream; echo 2 > .vscode/settings.json; echo A=2 > .envrc; git commit -qam settings
    git switch -q main"""
DAY = """log=$(mktemp)
    step() { sh -ec "$1" >$log 2>&1; status=$?; echo "$status $1"; [ $status = 0 ] || tail -n 20 $log; }
    step 'git switch -c work'
    step "$SET_UP"
    step "$TEST"
    step "echo '$COMMENT a change' >> $FILE; git add -A; git commit -m change"
    step "echo '$COMMENT unfinished' >> $FILE; git stash; git rebase upstream; git stash pop"
    step "$TEST"
    step "$MORE"
    step 'echo done > NOTES; git add -A; git commit -m finish; git switch main; git merge work'
    git status -sb; git log --format='%T %s'"""
HOOK_REFUSES = "echo '{}' >> $FILE; if git commit -am bad; then false; fi; git checkout .".format

PRE_COMMIT = """mkdir ~/hooks; cd ~/hooks; git init -q
    echo '- {id: f, name: f, entry: pyflakes, language: python, files: recipes.py$}' > .pre-commit-hooks.yaml
    echo 'import setuptools; setuptools.setup(name="h", install_requires=["pyflakes"])' > setup.py
    git add -A; git commit -qm hooks; git tag v1.0; cd -; git init -q -b main
    echo "repos: [{repo: $HOME/hooks, rev: v1.0, hooks: [{id: f}]}]" > .pre-commit-config.yaml
    PIP_NO_INDEX=1 PIP_FIND_LINKS=WHEELS pre-commit install --install-hooks
    uv venv; uv pip install --offline --no-index --find-links WHEELS pytest"""
HUSKY = """mkdir -p .husky ~/.local/share/pnpm; cp -r STORE ~/.local/share/pnpm
    echo 'node index.js' > .husky/pre-commit"""
LFS = (
    "git lfs install --local; git lfs track '*.bin'; echo big > a.bin; git add -A; git show :a.bin | grep oid"
)
# BeanShell builds with Ant, so it is laid out for Maven here.
MAVEN = """mkdir ~/.m2; cp -r REPOSITORY ~/.m2/repository; mv ~/pom.xml .
    mv src own; mkdir -p src/main/java src/test/java; cp -r own/bsh asm/src/bsh src/main/java
    rm -r own asm tests docs src/main/java/bsh/servlet
    echo 'public class SumTest { @org.junit.Test public void adds() throws Exception {
        org.junit.Assert.assertEquals(3, new bsh.Interpreter().eval("1 + 2")); } }
    ' > src/test/java/SumTest.java"""
POM = """<project><modelVersion>4.0.0</modelVersion>
    <groupId>day</groupId><artifactId>bsh</artifactId><version>1</version>
    <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target>
    <project.build.sourceEncoding>ISO-8859-1</project.build.sourceEncoding></properties>
    <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
    </dependency></dependencies><build><plugins>{}</plugins></build></project>"""


class Day(NamedTuple):
    source: object
    file: str
    comment: str
    test: str
    set_up: str = "true"
    more: str = "true"
    flags: tuple = ()
    before: str = "true"  # on the host, as the user did long ago


def prepare():
    sources.day_tools(), sources.python_project(), sources.node_project(), sources.maven_repository()
    return (
        sources.debian_library("librust-semver-dev", "usr/share/cargo/registry/semver-*"),
        sources.debian_library(
            "golang-github-google-uuid-dev", "usr/share/gocode/src/github.com/google/uuid"
        ),
        sources.debian_library("bsh-src", "usr/src/bsh-src"),
    )


def _days():
    rust, go, java = prepare()
    python, node = sources.python_project(), sources.node_project()
    return {
        "uv, pre-commit": Day(
            python / "project",
            "more_itertools/recipes.py",
            "#",
            "uv run --offline --no-project pytest -q tests/test_recipes.py",
            set_up=f"uv pip install --offline --no-index --find-links {python}/wheels -e .",
            more=HOOK_REFUSES("import unused"),
            flags=("--cache", "uv", "--read", python),
            before=PRE_COMMIT.replace("WHEELS", f"{python}/wheels"),
        ),
        "pnpm, husky": Day(
            node / "project",
            "index.js",
            "//",
            "pnpm test",
            set_up="pnpm install --offline --frozen-lockfile; test -x .husky/_/pre-commit",
            more=HOOK_REFUSES("throw 1"),
            flags=("--cache", "pnpm"),
            before=HUSKY.replace("STORE", f"{node}/store"),
        ),
        "Rust": Day(
            rust,
            "src/lib.rs",
            "//",
            "cargo test --offline --test test_version",
            more="cargo clean; cargo build --offline",
            flags=("--private", "target"),
            before="sed -i '/^.dependencies.serde/,/^$/d' Cargo.toml",
        ),
        "Go, git-lfs": Day(go, "uuid.go", "//", "go test ./...", set_up=LFS, more="go build ./..."),
        "Maven": Day(
            java,
            "src/main/java/bsh/Name.java",
            "//",
            "MAVEN_OPTS=-Duser.home=$HOME mvn -q --offline test; grep 'run: 1, Failures: 0' target/*/*.txt",
            flags=("--cache", "maven"),
            before=MAVEN.replace("REPOSITORY", str(sources.maven_repository())),
        ),
    }


def _pom():
    plugins = ""
    for name in ("compiler", "resources", "surefire"):
        folder = sources.maven_repository() / f"org/apache/maven/plugins/maven-{name}-plugin"
        newest = max((path.name for path in folder.glob("*.*")), key=lambda v: list(map(int, v.split("."))))
        plugins += f"<plugin><artifactId>{folder.name}</artifactId><version>{newest}</version></plugin>"
    return POM.format(plugins)


def day(bench):
    """Branch, build, test, commit, stash, rebase and merge in five real projects, inside and outside."""
    bench.env |= {
        "PATH": f"{sources.day_tools()}/bin:/usr/bin:/bin",
        "GIT_AUTHOR_DATE": DATE,
        "GIT_COMMITTER_DATE": DATE,
    }
    settings, different = (bench.home / ".gitconfig").read_text(), 0
    for name, work in _days().items():
        if not re.search(os.environ.get("DAYS", ""), name):
            continue
        outside, inside = (_work(bench, peer, work, settings) for peer in ("none", "sandbox"))
        expect(
            not re.search(r"(?m)^[1-9]\d* ", outside["printed"]),
            f"{name} fails outside:\n{outside['printed']}",
        )
        differences = sorted(
            key for key in outside.keys() | inside.keys() if outside.get(key) != inside.get(key)
        )
        print(f"  {name:<16} {len(outside):,} results, {len(differences)} differ")
        for key in differences[:10]:
            print(f"    {key}\n      outside: {outside.get(key)}\n      inside:  {inside.get(key)}")
        different += len(differences)
    yield judge("results that differ inside", different, "at most", 0)


def _work(bench, peer, work, settings):
    """What it printed, and the project's files and git config once the held changes have had their yes."""
    remove_tree(str(bench.home))
    shutil.copytree(work.source, bench.project, symlinks=True)
    (bench.home / ".gitconfig").write_text(settings)
    (bench.home / "pom.xml").write_text(_pom())
    bench.execute(["sh", "-ec", f"{work.before}\n{HISTORY}"])
    words = {
        "SET_UP": work.set_up,
        "TEST": work.test,
        "MORE": work.more,
        "FILE": work.file,
        "COMMENT": work.comment,
    }
    script = [
        "env",
        *(f"{name}={value}" for name, value in words.items()),
        "sh",
        "-c",
        DAY,
    ]
    results = {
        "printed": bench.run(
            peer, script, flags=[*work.flags, "--env", "GIT_AUTHOR_DATE", "--env", "GIT_COMMITTER_DATE"]
        ).output
    }
    if peer == "sandbox" and list(bench.home.glob(".local/state/sandbox/sandbox/projects/*/held/*")):
        bench.execute([bench.command_of(peer), "apply", "--protected", "--yes"])
    results["on the host"] = bench.execute(
        ["sh", "-c", "git status -s; git config --local -l | sort; ls .git/hooks"]
    ).output
    for top, folders, names in os.walk(bench.project):
        folders[:] = [name for name in folders if name not in BUILT]
        for path in (f"{top}/{name}" for name in names):
            with open(path, "rb") as file:
                results[os.path.relpath(path, bench.project)] = hashlib.file_digest(
                    file, "sha256"
                ).hexdigest()[:12]
    return results
