"""Exact fractions, explanations, exercises and the explorer."""
