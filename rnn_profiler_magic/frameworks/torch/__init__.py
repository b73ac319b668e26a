"""PyTorch, with or without Lightning. Nothing here imports Keras."""
