"""Variable elimination under one row's evidence, for large circuits that were compiled from networks."""
