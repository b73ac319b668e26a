"""Measures whether two models compute the same, and train alike. It works only on copies."""
