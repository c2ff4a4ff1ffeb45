"""Running jobs: in this process, on local workers, or on the user's Dask cluster."""
