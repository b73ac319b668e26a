"""Lightning's private API. `lightning.pytorch` and `pytorch_lightning` are alike."""
