"""What the notebook has done to installed libraries, which a fresh import knows nothing of."""
