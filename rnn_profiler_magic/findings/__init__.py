"""Finds what to change in a run, from its record."""
