"""The screen that the rewind key opens: checkpoints, their diffs, and the way back to one."""
