"""What grades and predictions share: case ids, findings, marks on seen cases, and NetCDF."""
