"""Each form as a CVXPY program, beside the map from its variables back to a classifier."""
