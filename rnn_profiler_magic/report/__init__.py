"""Turns a record into a report, and renders that as HTML, text, plots or a saved file."""
