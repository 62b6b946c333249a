"""The experiments of the flash paper, for `nlos reproduce flash`."""
