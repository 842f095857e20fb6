"""The registration engine, for 2-D and 3-D and every transform model."""
