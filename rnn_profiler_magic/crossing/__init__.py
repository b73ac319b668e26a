"""Carries the notebook's objects to the child and their changes back."""
