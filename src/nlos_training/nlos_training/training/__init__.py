"""Trains a site's model. `train.train_site` is the entry point."""
