"""The entry point. `run` starts without typer, whose import would double its start-up time."""

import contextlib
import gc
import os
import sys

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.quick_import import import_msgspec
from sandbox.core.text import printable


def main() -> None:
    gc.set_threshold(100_000)  # imports make no garbage, and looking for it takes a tenth of their time
    try:
        import_msgspec()
        if sys.argv[1:2] == ["run"]:
            _run(sys.argv[2:])
        from sandbox.cli.streams import set_up_streams

        set_up_streams()
        try:
            if sys.argv[1:2] in (["grant"], ["revoke"], ["exec"]):
                _steer(sys.argv[1], sys.argv[2:])
            from sandbox.cli.app import app

            app(prog_name="sandbox")
        finally:
            sys.stdout.flush()  # at exit, a failure would be beyond the handler below
    except BrokenPipeError:
        os._exit(128 + 13)  # as if by SIGPIPE
    except KeyboardInterrupt:
        sys.exit(128 + 2)  # as if by SIGINT
    except (SandboxError, OSError) as error:
        lines = "\n".join(map(printable, str(error).split("\n")))
        with contextlib.suppress(OSError):  # with no standard error, the status must do
            os.write(2, f"sandbox: {lines}\n".encode(sys.getfilesystemencoding(), "backslashreplace"))
        sys.exit(error.status if isinstance(error, SandboxError) else REFUSED)


def _steer(verb: str, words: list[str]) -> None:
    from sandbox.cli.steering import run_if_usual

    if (status := run_if_usual(verb, words)) is not None:
        sys.stdout.flush()
        os._exit(status)


def _run(words: list[str]) -> None:
    """Returns only if help is wanted, which typer prints."""
    from sandbox.cli.run_options import parse
    from sandbox.session.launch import run_here

    if parsed := parse(words):
        options, command = parsed
        if options.acp:
            from sandbox.acp.serving import serve_editor

            os._exit(serve_editor(command, options))
        # Tearing the interpreter down would only add to every run's time.
        os._exit(run_here(command, options, has_read_environment=False))
