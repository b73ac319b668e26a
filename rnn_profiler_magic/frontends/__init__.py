"""The magic and the command. Each parses its options, calls the profiler, and shows the run."""
