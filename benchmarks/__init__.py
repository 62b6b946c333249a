"""`make bench`: times each interface beside its plain alternative, on generated input."""
