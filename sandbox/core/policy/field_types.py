"""The types that a profile's tables share."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from sandbox.core.policy.settings import KINDS, ValueKind


class ProfileTable(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """`check` raises ValueError. The text stays as it was written."""
    return AfterValidator(ValueKind(check, may_be_empty=True).checked)


HeaderName = Annotated[str, AfterValidator(KINDS["header"].checked)]
HostRuleText = Annotated[str, AfterValidator(KINDS["host"].checked)]
PortNumber = Annotated[int, AfterValidator(KINDS["port"].checked)]
VariableName = Annotated[str, AfterValidator(KINDS["variable"].checked)]
TextWithoutNul = Annotated[str, AfterValidator(KINDS["text"].checked)]
