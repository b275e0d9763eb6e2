"""h11's connections, with two of its patterns made to fail in linear time.

As h11 0.16 has them, a header or a chunk's heading that holds 64 KiB of blanks and then a forbidden byte
stalls the gateway for up to half a minute. The patterns here accept the same lines.
"""

import re
from typing import Any

import h11
from h11 import _readers

_readers.header_field_re = re.compile(_readers.header_field_re.pattern.replace(rb"[ \t]*", rb"[ \t]*+"))
_readers.chunk_header_re = re.compile(rb"(?=[^\n]*+\n\Z)" + _readers.chunk_header_re.pattern)


def new_connection(role: Any, longest_head: int) -> h11.Connection:
    return h11.Connection(role, longest_head)
