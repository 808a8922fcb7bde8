"""The problems as CVXPY programs. A *form* is one way to write a problem as a program.

Read the first two files first. The others keep everything else out of them.

    hard.py, soft.py   the textbook programs
    variants.py        those for another loss, for the rest of the family, or with no intercept
    workspace.py       the symbols in which they are written
    conditioning.py    the change of variables under which the package solves them
    readings.py        the way back, from a solved program to a classifier
    formulation.py     the table of forms, and the building of a `cvxpy.Problem`
    rewriting.py       the removal of factors of 1, and a guard against wrong bounds for HiGHS
    catalogue.py       which problems each form can take
    solver_data.py     what a solver gets from CVXPY, and whether two forms give it the same
    mps.py             a program as a file for other solvers
"""
