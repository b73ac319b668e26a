"""What Keras 3 does alike on all its backends."""
