"""The side that runs the cell and watches its training."""
