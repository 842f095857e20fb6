"""Moving images and points from one grid to another."""
