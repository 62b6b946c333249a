"""The contents of a trained model, and the subspace fit that training and the runtime share."""
