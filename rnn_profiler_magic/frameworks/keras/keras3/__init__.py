"""Holds the code that Keras 3 shares among its backends."""
