"""Git with the user's own login, which stays outside. `wall.py` decides which repository and which refs."""
