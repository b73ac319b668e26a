"""The process boundary.

    parent/ (the kernel, or the command)           child/
    a job ── an Order, with the variables ────▶    serving.py ─▶ run_cell, run_script or run_replay
    supervisor.py ◀── events, output, questions ── link.py
    a job ◀── the changes, or an exit code ──────
    native_log.py ◀── descriptor 2 ──────────────  native code, faulthandler

messages.py lists all that travels over the channel.
"""
