"""The plain types and rules that every other part uses."""
