"""Thin system-call wrappers: the only use of ctypes and ioctl."""
