"""Tests the cells that a driving camera sees for people who walk in the occluded regions ahead."""
