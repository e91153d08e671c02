"""Searches on separate hosts, which are Linux namespaces of this machine."""
