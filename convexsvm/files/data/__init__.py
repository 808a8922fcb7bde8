"""Reading data files.

`reader` recognises the format, and that format's module makes a `Table`. `table` gives each of its
columns a role, `columns` gives each a type, and `assembly` makes the `Dataset`. Only text has its
types guessed, by the rules in `cells`.
"""
