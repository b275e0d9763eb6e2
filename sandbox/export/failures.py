"""The ways in which a request fails, sorted by what OTLP/HTTP lets a client do next, and when."""

import random
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from sandbox.core.errors import SandboxError

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.5, 30.0
_LONGEST_RETRY_AFTER_SECONDS = 86400.0


class PostError(SandboxError):
    """The collector did not take a request."""


class CollectorError(PostError):
    """No fault of the events, so any session would meet it: a wrong key, say. A later export sends them."""


class UnavailableError(CollectorError):
    """The only failure after which the same request is tried again."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after

    def delay(self, earlier_failures: int) -> float:
        backoff = min(_FIRST_BACKOFF_SECONDS * (1 << min(earlier_failures, 16)), _LONGEST_BACKOFF_SECONDS)
        return max(self.retry_after or 0, backoff * random.uniform(0.5, 1))


class BadDataError(PostError):
    """The collector will never take this request."""


class ServerError(PostError):
    """The fault may be the collector's or the request's."""


def failure_for(status: int, cause: str, retry_after: str) -> PostError:
    if status in (429, 502, 503, 504):
        return UnavailableError(cause, _seconds(retry_after.strip()))
    if status in (400, 413, 422):
        return BadDataError(cause)
    return ServerError(cause) if status >= 500 else CollectorError(cause)


def _seconds(retry_after: str) -> float | None:
    """It is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return min(float(retry_after), _LONGEST_RETRY_AFTER_SECONDS)
        if date := parsedate_tz(retry_after):
            return min(max(mktime_tz(date) - time.time(), 0), _LONGEST_RETRY_AFTER_SECONDS)
    return None
