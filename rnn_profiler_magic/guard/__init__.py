"""The kernel's side of the process boundary: start, watch, limit and end the child."""
