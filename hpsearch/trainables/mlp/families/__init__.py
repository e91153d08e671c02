"""The built-in models beside the MLP. Each is fitted with NumPy in one go, and exported as Keras layers."""
