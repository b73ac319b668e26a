"""Trackers and widgets. Each is one thing that both processes talk to, and so is never copied."""
