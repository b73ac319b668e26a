"""Holds the package's version, below all that needs it. The build reads it from here too."""

__version__ = "0.1.0"
