"""Models on rows that are never all at hand: Parquet files, and Dask's collections. See docs/scale.md.

dataset → survey (one pass) → blocks (encoded) → spool (a scratch file) or hands (on workers) → epochs
"""
