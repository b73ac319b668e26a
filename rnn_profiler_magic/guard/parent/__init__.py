"""Holds the parent's side of the guard, which starts, watches, limits and ends the child."""
