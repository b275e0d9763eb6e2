"""The one error that users see, and the exit statuses that are ours."""

INCOMPLETE = 1  # a restore or a listing left something out
TIMED_OUT = 124
REFUSED = 125
CANNOT_RUN = 126
NOT_FOUND = 127


class SandboxError(Exception):
    """Names what failed, why, and what to do. Commands print it without a traceback."""

    def __init__(self, message: str, status: int = REFUSED) -> None:
        super().__init__(message)
        self.status = status
