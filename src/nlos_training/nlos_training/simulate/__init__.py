"""Simulated recordings with their truth: of a site, or of a drive through a map."""
