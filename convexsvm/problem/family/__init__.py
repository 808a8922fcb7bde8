"""The problems beyond two-class margins. Each only sets up the terms of a `Form`."""
