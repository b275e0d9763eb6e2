"""Tells which program a settings file belongs to, and turns it into a profile."""

import os
from typing import Any, Literal

from sandbox.core.errors import SandboxError
from sandbox.drafts import from_claude, from_codex, from_opencode, from_srt
from sandbox.drafts.carried_access import PathImporter
from sandbox.drafts.draft import Draft
from sandbox.drafts.settings_json import parse_json

SIZE_LIMIT = 1 << 20

SettingsFormat = Literal["claude", "codex", "opencode", "srt"]

_TITLES: dict[SettingsFormat, str] = {
    "claude": "Claude Code",
    "codex": "Codex",
    "opencode": "OpenCode",
    "srt": "srt",
}


def import_settings(data: bytes, file: str, wanted: SettingsFormat | None, project: str, home: str) -> Draft:
    try:
        if len(data) > SIZE_LIMIT:
            raise SandboxError(f"larger than the limit of {SIZE_LIMIT:,} bytes")
        return _convert(data.decode("utf-8-sig"), file, wanted, PathImporter(Draft(), project, home))
    except UnicodeDecodeError:
        raise SandboxError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise SandboxError(f"{file}: nested too deeply") from None
    except SandboxError as error:
        raise SandboxError(f"{file}: {error}") from None


def _convert(text: str, file: str, wanted: SettingsFormat | None, paths: PathImporter) -> Draft:
    if not text.strip():
        raise SandboxError("it is empty")
    is_json = text.lstrip().startswith(("{", "/"))
    if not wanted and not is_json:
        if not file.lower().endswith(".rules") and "_rule(" not in text:
            raise SandboxError("neither JSON settings (Claude Code, OpenCode, srt) nor Codex's .rules")
        wanted = "codex"
    settings = {} if wanted == "codex" else parse_json(text)
    match chosen := wanted or _recognise(settings):
        case "claude":
            from_claude.convert(settings, paths, file)
        case "codex":
            from_codex.convert(text, paths.draft)
        case "opencode":
            from_opencode.convert(settings, paths)
        case "srt":
            from_srt.convert(settings, paths)
    paths.draft.heading.append(f"Imported from {os.path.basename(file)} ({_TITLES[chosen]}).")
    return paths.draft


def _recognise(settings: dict[str, Any]) -> SettingsFormat:
    if isinstance(settings.get("permissions"), list) or settings.keys() & {"permission", "tools"}:
        return "opencode"
    if settings.keys() & {"permissions", "sandbox"}:
        return "claude"
    if settings.keys() & {"network", "filesystem"}:
        return "srt"
    raise SandboxError("it holds no rules: none of the keys permissions, permission, network or filesystem")
