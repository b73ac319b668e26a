"""The guarded process, and the server that forks it."""
