"""The problems as CVXPY programs. Read soft_and_hard.py first."""
