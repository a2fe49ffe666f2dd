"""From feature columns to a band: encoding, training and fast inference."""
