"""Setting a camera up at a corner: `nlos calibrate` and `nlos check`."""
