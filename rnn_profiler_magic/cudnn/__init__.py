"""The verdict on each recurrent layer: which kernel it gets, and why."""
