"""How TensorFlow's objects and settings cross to the guarded process and back."""
