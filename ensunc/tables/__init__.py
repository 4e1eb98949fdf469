"""CSV, TSV and Excel files to data frames of text, and back."""
