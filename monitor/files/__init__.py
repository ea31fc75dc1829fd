"""Data files: CSV, TSV, JSON Lines and Parquet, gzipped or not."""
