"""A stand-in for NVIDIA's libraries. See README.md."""
