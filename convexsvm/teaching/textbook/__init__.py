"""Plain algorithms, written to be read. `trace` records their steps."""
