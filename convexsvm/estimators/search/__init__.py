"""Searching a grid of parameters by cross-validation. Start at grid_search.py."""
