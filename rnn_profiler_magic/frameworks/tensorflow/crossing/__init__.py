"""Holds the helpers of objects.py, which says how TensorFlow's objects and settings cross."""
