"""`sandbox run --acp`: stands between an editor and an agent that speak the Agent Client Protocol.

Read `door.py` first. Only `serving.py` and `outlet.py` touch a stream.
"""
