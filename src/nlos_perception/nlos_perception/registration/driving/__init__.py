"""Registers the frames of a driving camera from odometry, a scan or a map, and the images themselves."""
