"""Position, velocity and class of hidden objects."""
