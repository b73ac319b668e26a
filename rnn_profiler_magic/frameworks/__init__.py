"""A folder for each framework. Only these know its API, and they are reached through seam/."""
