"""The stored formats, their readers and writers, and the stage sampler. No torch, no Dask."""
