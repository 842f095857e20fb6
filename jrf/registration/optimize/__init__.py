"""The precise fit."""
