"""Holds the helpers of objects.py, which says how PyTorch's objects and settings cross."""
