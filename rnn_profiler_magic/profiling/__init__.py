"""Carries one run from start to end, and manages the folders that runs are stored in."""
