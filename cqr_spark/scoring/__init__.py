"""The fitted state, and the functions of one batch of rows. Both engines call these very functions."""
