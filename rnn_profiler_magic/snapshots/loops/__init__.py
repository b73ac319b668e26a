"""Takes snapshots between the turns (iterations) of a cell's `for` loops, for any framework.

rewriting   puts hooks around each loop, which call
turns       to take a snapshot between two turns, or to enter the loop at one
state       reads all that the loop reaches into a table, by the `kinds` of its objects
loop_file   holds the tables from the loop's start and from the snapshot
objections  say why a file does not belong to this notebook's state
restoring   writes what the loop had changed into the notebook's objects
"""
