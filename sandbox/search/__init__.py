"""Finds events, in one session or in all."""


def index_path(state: str, session_id: str = "") -> str:
    return f"{state}/cache/search/{session_id}"
