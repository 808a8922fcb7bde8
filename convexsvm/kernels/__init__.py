"""Kernel functions, and the matrices through which solvers read them."""
