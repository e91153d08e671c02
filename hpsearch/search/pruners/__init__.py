"""The methods that stop or pause poor trials."""
