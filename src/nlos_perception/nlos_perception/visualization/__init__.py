"""Drawings of images, cells and tracks."""
