"""Holding solutions against each other, and against the certificate."""
