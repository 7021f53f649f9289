"""Where work runs: in this process, in a pool, under Prefect or on Dask."""
