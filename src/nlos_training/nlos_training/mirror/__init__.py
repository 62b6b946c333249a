"""Computational mirrors: learning a light transport, with or without the hidden video."""
