"""`refexp prepare`: downloading, and writing a Parquet folder."""
