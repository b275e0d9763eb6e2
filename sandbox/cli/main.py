"""The entry point. `run` starts without typer, whose import would double its start-up time."""

import os
import sys

from sandbox.errors import REFUSED, SandboxError
from sandbox.text import printable


def main() -> None:
    try:
        if sys.argv[1:2] == ["run"]:
            from sandbox.cli.run import run_fast

            if (status := run_fast(sys.argv[2:])) is not None:
                os._exit(status)  # tearing the interpreter down would only add to every run's time
        from sandbox.cli.app import app

        try:
            app(prog_name="sandbox")
        finally:
            print(end="", flush=True)  # at exit, a closed pipe would be beyond the handler below
    except BrokenPipeError:
        os._exit(128 + 13)
    except KeyboardInterrupt:
        sys.exit(128 + 2)
    except (SandboxError, OSError) as error:
        print("sandbox:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(error.status if isinstance(error, SandboxError) else REFUSED)
