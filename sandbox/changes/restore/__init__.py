"""Changes the project: `undo`, `undo --redo` and `apply`."""
