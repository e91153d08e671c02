"""Tables: read, infer, split and encode to arrays. No TensorFlow."""
