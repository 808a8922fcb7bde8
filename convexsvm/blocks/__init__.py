"""Rows on Dask. partitions.py and rows.py read them, and engine.py explains the solve."""
