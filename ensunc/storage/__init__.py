"""Reading files that may be damaged, and writing files without losing anything."""
