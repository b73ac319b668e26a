"""Says how each kind of object crosses."""
