"""Reading data files.

`reader` recognises the format. Each format's module makes a `Table` (`table`), and only a table in
text has its types guessed (`columns`, `cells`). `assembly` turns the table into a `Dataset`.
"""
