"""Plain algorithms, written to be read, and `trace`, which records their steps."""
