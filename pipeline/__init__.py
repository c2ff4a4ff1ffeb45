"""The batch jobs. The only package that uses Dask."""
