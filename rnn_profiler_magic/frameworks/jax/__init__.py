"""Supports JAX itself. Nothing here imports Keras."""
