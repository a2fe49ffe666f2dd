"""What the code needs of its process: compiled kernels, state as bytes, and a view of progress."""
