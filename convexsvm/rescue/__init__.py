"""What is done when an engine cannot finish. An ordinary solve needs none of it.

In the order in which they are tried:

1. no_solution.py: on a sign that there is no solution, look for the proof, and raise.
2. lattice.py: once resuming an engine gains nothing, look for a better rounding of its model.
3. interior_point.py: once every engine has stalled, solve again with hundreds of bits.
4. monomials.py: solve a polynomial kernel's problem as a linear one, on its explicit features.
5. stopped.py: if a limit stops a hard margin with no feasible point, choose a hyperplane.
"""
