"""The ways to run a recorded graph: as Python, through NumPy, fused by Inductor, and in a CUDA graph."""
