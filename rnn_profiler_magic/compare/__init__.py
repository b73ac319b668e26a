"""--compare: replays a fit in variants, and reports which is the fastest."""
