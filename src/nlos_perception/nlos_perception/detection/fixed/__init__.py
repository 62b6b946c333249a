"""Detection of hidden persons with a fixed camera and no model of the scene."""
