"""Read CSV, TSV, XLSX, JSON and Parquet files as data frames of text, and write CSV files."""
