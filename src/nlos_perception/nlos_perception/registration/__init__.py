"""Image checks, alignment and cell sampling."""
