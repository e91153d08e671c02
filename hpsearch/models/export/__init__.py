"""The serving model, its formats and their verification."""
