"""The arithmetic of conformal intervals, on plain NumPy arrays."""
