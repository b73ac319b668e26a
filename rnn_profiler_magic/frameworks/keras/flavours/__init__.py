"""What each Keras on each backend has to provide."""
