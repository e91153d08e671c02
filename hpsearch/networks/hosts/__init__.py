"""The hosts of a `multi` group, which together are one worker. The chief sends the others their work."""
