"""Fusion: what surrounds any rule, and the parts that the built-in rules share."""
