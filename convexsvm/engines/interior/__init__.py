"""Mehrotra's interior-point method. Start with path.py."""
