"""What networks read: images, tables of features, arrays and torch Datasets."""
