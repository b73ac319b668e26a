"""The side that starts, watches, limits and ends the child."""
