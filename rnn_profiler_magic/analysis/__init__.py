"""What a record means: pure functions, with no framework and no I/O."""
