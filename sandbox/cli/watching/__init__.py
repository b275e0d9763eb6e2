"""`sandbox ls --watch`: one screen of all running sessions."""
