"""Mosaics: where the tiles of a scan lie, whether that can be trusted, and their blend."""
