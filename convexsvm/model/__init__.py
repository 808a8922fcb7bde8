"""Problems, losses, penalties, kernels and input checks. Nothing here knows a solver."""
