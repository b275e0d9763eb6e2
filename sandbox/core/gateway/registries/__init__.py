"""`network.registries`: the hosts that the user's own package clients are set to use, and their logins.

Inside, each setting has the rank that it has on the host: a variable stays one, and the user's file becomes
a file without the logins. So a project's own settings outrank it there too. A sandbox could have written
those, so they open a host only if the user has a login for it.
"""
