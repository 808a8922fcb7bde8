"""Methods that propose solutions, one to a file. None of them decides what is optimal."""
