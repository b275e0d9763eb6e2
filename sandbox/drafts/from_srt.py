"""srt's settings, which Claude Code's `sandbox` key follows too."""

import json
from typing import Any

from sandbox.core import globs
from sandbox.drafts.carried_access import ImportedValue, PathImporter, carry_hosts
from sandbox.drafts.draft import DROPPED
from sandbox.drafts.settings_json import strings, table


def convert(settings: dict[str, Any], paths: PathImporter) -> None:
    writable = strings(table(settings.get("filesystem"), "filesystem").get("allowWrite"), "allowWrite")
    if not any(globs.within(paths.project, paths.absolute(path)) for path in writable):
        paths.make_read_only("allowWrite does not hold the project")
    carry_hosts(paths.draft, *carry_sandbox(settings, paths))


def carry_sandbox(
    settings: dict[str, Any], paths: PathImporter
) -> tuple[list[ImportedValue], list[ImportedValue]]:
    """Carries the paths, and returns the allowed and the denied hosts."""
    rest = dict(settings)
    sections = {name: dict(table(rest.pop(name, None), name)) for name in ("filesystem", "network")}

    def take(section: str, key: str) -> list[ImportedValue]:
        values = strings(sections[section].pop(key, None), f"{section}.{key}")
        return [ImportedValue(value, f"{key} {value}") for value in values if value]

    hidden = take("filesystem", "denyRead")
    credentials = table(rest.get("credentials"), "credentials").get("files")
    for entry in credentials if isinstance(credentials, list) else ():
        if isinstance(path := table(entry, "credentials.files").get("path"), str):
            hidden.append(ImportedValue(path, f"credentials.files {path}"))
    for path, origin in hidden:
        paths.restrict("hide", path, origin)
    for path, origin in take("filesystem", "denyWrite"):
        paths.restrict("protect", path, origin)
    # A folder that holds the project is not hidden here, so it overrides nothing.
    hiding = [each for each in hidden if not globs.within(paths.project, paths.absolute(each.value))]
    for path, origin in take("filesystem", "allowRead"):
        if any(globs.within(paths.absolute(path), paths.absolute(each.value)) for each in hiding):
            paths.draft.note(DROPPED, f"{origin}: a hidden folder has no exceptions here")
        else:
            paths.grant("read", path, origin)
    for path, origin in take("filesystem", "allowWrite"):
        paths.grant("write", path, origin)

    hosts = take("network", "allowedDomains"), take("network", "deniedDomains")
    for section in (*sections.values(), rest):
        for key, value in section.items():
            if value and key not in ("$schema", "enabled"):
                # Only a switch's or a list's value is shown: a table may hold a proxy's password.
                shown = "" if isinstance(value, dict | str) else f" = {json.dumps(value)}"
                paths.draft.note(DROPPED, f"{key}{shown}: no such setting here")
    return hosts
