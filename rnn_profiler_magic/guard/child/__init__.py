"""Holds the code of the guarded process, and of the server that forks it."""
