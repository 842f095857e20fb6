"""Transform models that are not matrices."""
