"""How each kind of object crosses."""
