"""Paused calls, inotify and psutil, turned into events."""
