"""The release's `sandbox undo` or `apply`, killed once it has written its second path."""

import os
import signal

from sandbox.cli.main import main
from sandbox.review.edits import _Work

put, written = _Work._put, []


def put_and_die(*arguments):
    written.append(put(*arguments))
    if len(written) == 2:
        os.kill(os.getpid(), signal.SIGKILL)


_Work._put = put_and_die
main()
