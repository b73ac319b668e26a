"""Defines what each flavour, which is one Keras on one backend, has to provide."""
