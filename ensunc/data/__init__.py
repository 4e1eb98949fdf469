"""What grades and predictions share: labels, findings, marks on training cases, and NetCDF."""
