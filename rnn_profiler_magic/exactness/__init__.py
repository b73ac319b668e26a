"""Finds, before a cell starts, each reason why the guard might change its result."""
