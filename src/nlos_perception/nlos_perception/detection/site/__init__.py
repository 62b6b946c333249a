"""Detection at a measured corner, against a background model."""
