"""What the rest of the package knows of a framework, and the table through which it reaches one."""
