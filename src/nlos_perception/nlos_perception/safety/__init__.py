"""The hidden grid and the speed limit."""
