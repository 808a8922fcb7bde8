"""Newton's method: hinge.py for the linear hinge, and general.py for every other problem."""
