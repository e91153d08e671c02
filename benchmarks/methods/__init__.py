"""Search methods, scored by replaying recorded learning curves."""
