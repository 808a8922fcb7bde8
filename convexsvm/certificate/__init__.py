"""Judging a primal-dual pair or a witness, from the data alone. Nothing here knows a solver."""
