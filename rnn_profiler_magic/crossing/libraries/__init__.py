"""Carries the changes that the notebook has made to libraries, which a fresh import lacks."""
