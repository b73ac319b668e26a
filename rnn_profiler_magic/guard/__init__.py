"""Runs the user's code in a child process, so that a crash cannot end the kernel.

    parent/ (the kernel, or the command)           child/
    a job ── an Order, with the variables ────▶    serving.py ─▶ run_cell, run_script or a replay
    supervisor.py ◀── events, output, questions ── link.py
    a job ◀── the changes, or an exit code ──────
    native_log.py ◀── descriptor 2 ──────────────  native code, faulthandler

messages.py lists every message that the two exchange.
"""
