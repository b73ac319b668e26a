"""Keras 2: the tf_keras package, or keras up to 2.15."""
