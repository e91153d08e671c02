"""hpsearch beside its peers. `__main__.py` says how to run it."""
