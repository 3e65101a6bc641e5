"""`CompiledSVI`, and the checks that tell whether a recording still fits the program."""
