"""Linear classifiers with a score for each class: `Softmax` and `CrammerSinger`.

They differ in the loss alone, log-sum-exp or max, and have the same feasible dual points. So they
share Newton's method (newton.py) and most of the certificate. Read stages.py first.

voting.py is for the other way to many classes, which combines binary problems.
"""
