"""Decides when to take a snapshot of training, writes it, and finds the one to resume from."""
