"""Git's formats, so that git itself never runs on the host with a project's configuration.

Parsers take bytes, do no I/O, state their limits, and raise only GitFormatError. They are not dulwich's,
because its parsers are not made for hostile input: one ignore rule can make it backtrack without end, a
small index can take gigabytes, and it reads some configs otherwise than git does.
"""
