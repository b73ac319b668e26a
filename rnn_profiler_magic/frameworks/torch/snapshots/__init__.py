"""Takes snapshots of a torch loop, and of Lightning's fit."""
