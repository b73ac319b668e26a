"""Finds, before a cell starts, each reason why it might end otherwise under the guard."""
