"""Holds the small tools and types that every layer may use."""
