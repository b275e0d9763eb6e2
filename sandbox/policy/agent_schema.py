"""The [agent] table of a profile. docs/agents/README.md explains each key."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _below(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError(f"{path!r} must be a path below the home, such as .config/tool/settings.json")
    return path


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
HomePath = Annotated[str, AfterValidator(_below)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class AgentSection(_Table):
    name: Name | None = None
    title: str | None = None
    headless: list[str] = []
    settings: list[HomePath] = []
    sign_in: list[HomePath] = []
