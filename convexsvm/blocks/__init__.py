"""The linear engine and the certificate, as sums over blocks of rows on Dask."""
