"""The types that a profile's tables share."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sandbox.core.policy.hosts import parse_host_rule
from sandbox.core.policy.shapes import check_variable


class Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """`check` raises ValueError. The text stays as it was written."""

    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def check_no_nul(text: str) -> None:
    if "\0" in text:
        raise ValueError("a value cannot hold a NUL byte")


Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HostRule = Annotated[str, checked_by(parse_host_rule)]
Port = Annotated[int, Field(ge=1, le=65535)]
Variable = Annotated[str, checked_by(check_variable)]
Word = Annotated[str, checked_by(check_no_nul)]
