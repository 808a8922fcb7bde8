"""The `convexsvm` command."""
