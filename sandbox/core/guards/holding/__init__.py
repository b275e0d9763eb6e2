"""Held paths: the sandbox writes to a copy, and the host gets only what is known or has had a yes.

The mount of the copy is a wall. What puts it in place for a name that was absent at the launch is a guard.
"""
