"""Edits a Keras model so that it gets cuDNN, and verifies each edit."""
