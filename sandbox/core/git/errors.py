"""The one error of git's parsers."""


class GitFormatError(ValueError):
    """The bytes are not in that format, or they pass one of the parser's limits."""


def check_size(data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise GitFormatError(f"larger than the limit of {limit:,} bytes")
