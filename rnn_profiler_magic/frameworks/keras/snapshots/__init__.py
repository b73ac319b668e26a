"""Takes snapshots of Keras's fit, and resumes from them."""
