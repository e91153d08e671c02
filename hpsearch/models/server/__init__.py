"""`hpsearch serve`: exported models behind TensorFlow Serving's REST protocol."""
