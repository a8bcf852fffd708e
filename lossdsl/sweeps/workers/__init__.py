"""The three places where fits run: this machine's cores, an executor, and a Dask cluster."""
