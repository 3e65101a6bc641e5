"""`train`, `load` and `Run`, with the run folder and its report."""
