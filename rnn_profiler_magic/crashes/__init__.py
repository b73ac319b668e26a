"""Explains a crash from its log and its exit code."""
