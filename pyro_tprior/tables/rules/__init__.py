"""Rules that a table's rows keep exactly, and how its gaps fall. A kind of rule is one file, with its search."""
