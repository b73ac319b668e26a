"""Finds out which kernel each recurrent torch module gets, and why."""
