"""Renderers of the light that a hidden object changes."""
