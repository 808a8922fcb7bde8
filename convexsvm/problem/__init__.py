"""Stage 1: what the user states, and the `Form` that every later stage reads."""
