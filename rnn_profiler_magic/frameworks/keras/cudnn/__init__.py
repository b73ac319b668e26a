"""Finds out which kernel each recurrent Keras layer gets, and why."""
