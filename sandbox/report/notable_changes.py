"""Which changed files need attention, and as what kind. It goes by name and mode, not by content."""

import re

from sandbox.core.globs import is_in_git_folder
from sandbox.record.rows import Change

_INSTRUCTIONS = re.compile(
    r"(^|/)(agents(\.override)?\.md|claude(\.local)?\.md|\.goosehints|skill\.md)$", re.IGNORECASE
)
# Settings that a tool on the host acts on, also in places where no protection holds them.
_SETTINGS = re.compile(
    r"""(^|/)(
        (\.(vscode|idea|zed|helix|claude(?!/worktrees/)|codex|opencode|cursor|gemini|pi|goose|mise))/.*
      | [^/]*\.code-workspace | \.envrc | \.mcp\.json | (opencode|tui)\.jsonc? | \.?mise(\.[^/]*)?\.toml
      | \.tool-versions | \.?lefthook[^/]* | \.lintstagedrc[^/]* | lint-staged\.config\.[^/]*
      | \.simple-git-hooks\.[^/]* | \.nvim\.lua | \.nvimrc | \.exrc | \.dir-locals(-2)?\.el
    )$""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_BUILD = re.compile(
    r"""(^|/)(
        (\.github/(workflows|actions)|\.circleci|\.buildkite|\.ci|\.husky|\.devcontainer|\.cargo)/.*
      | \.gitlab-ci\.yml | \.travis\.yml | (azure|bitbucket)-pipelines\.yml | jenkinsfile
      | \.pre-commit-config\.yaml | \.gitattributes | \.gitmodules
      | (gnu)?makefile(\.am|\.in)? | [^/]*\.(mk|cmake|bzl|bazel|gradle|gradle\.kts|csproj|gemspec|nix)
      | cmakelists\.txt | meson\.build | configure(\.ac)? | justfile | taskfile\.ya?ml | rakefile
      | (docker|container)file(\.[^/]*)? | (docker-)?compose\.ya?ml
      | package(-lock)?\.json | yarn\.lock | pnpm-(lock|workspace)\.yaml
      | bun\.lockb? | \.npmrc | \.yarnrc(\.yml)?
      | pyproject\.toml | setup\.(py|cfg) | (requirements|constraints)[^/]*\.txt | (uv|poetry)\.lock
      | tox\.ini | noxfile\.py | conftest\.py | pipfile(\.lock)?
      | cargo\.(toml|lock) | build\.(rs|zig|sbt) | go\.(mod|sum) | gemfile(\.lock)? | pom\.xml | gradlew
      | composer\.(json|lock)
    )$""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def attention_kinds(change: Change) -> list[str]:
    if change.type == "folder":
        return []
    if is_in_git_folder(change.path):
        # git deletes its own files all the time, but never HEAD; and it runs no `.sample` hook.
        if change.change == "deleted" and change.path.endswith(".git/HEAD"):
            return ["deleted"]
        return ["executable"] if change.executable and not change.path.endswith(".sample") else []
    names = [change.path, change.origin or ""]
    found = {
        "instructions": any(map(_INSTRUCTIONS.search, names)),
        "settings": not change.ignored and any(map(_SETTINGS.search, names)),
        "build": not change.ignored and any(map(_BUILD.search, names)),
        "executable": change.executable,
        "deleted": change.change == "deleted",
    }
    return [kind for kind, applies in found.items() if applies]
