"""Many groups, each registered on its own, on a Dask cluster."""
