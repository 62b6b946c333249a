"""Motion and presence detection, nuisance rejection and the status."""
