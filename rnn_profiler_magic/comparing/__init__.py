"""Implements --compare, which replays a fit in several variants and reports the fastest."""
