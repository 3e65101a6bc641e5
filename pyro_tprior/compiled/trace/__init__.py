"""Records a step as a graph of torch operators, and simplifies that graph."""
