"""Narrow doors to the user's desktop. The sandbox gets no display and no bus, and names no host program."""
