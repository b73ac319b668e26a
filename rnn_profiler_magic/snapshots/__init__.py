"""Snapshots of a fit: when to take one, the file, and resuming from it."""
