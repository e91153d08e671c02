"""The built-in network of dense layers."""
