"""Keras 2 and Keras 3, on any backend."""
