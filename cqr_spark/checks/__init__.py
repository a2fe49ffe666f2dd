"""What is refused before any work: bad settings, and sizes past a limit. Nothing here imports NumPy."""
