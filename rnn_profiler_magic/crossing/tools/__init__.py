"""Lets both processes talk to the same tracker or widget, which is therefore never copied."""
