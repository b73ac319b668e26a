"""Holds the facts of one run, as an append-only list of events."""
