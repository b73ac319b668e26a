"""Captures a Keras fit, and replays it for --compare."""
