"""Output folders, and what is read back from them."""
