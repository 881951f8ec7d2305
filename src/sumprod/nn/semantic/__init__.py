"""Neural predictions that obey a logical formula: semantic probabilistic layers and semantic loss."""
