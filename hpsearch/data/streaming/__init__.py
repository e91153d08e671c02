"""Tables larger than memory: a pass to survey them, and a pass to encode them."""
