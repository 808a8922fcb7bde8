"""Solutions over a range of strengths: on a grid, or exactly."""
