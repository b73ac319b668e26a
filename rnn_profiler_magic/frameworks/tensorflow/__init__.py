"""Supports TensorFlow itself. Nothing here imports Keras."""
