"""Computational mirrors at run time: from a camera frame to the hidden view."""
