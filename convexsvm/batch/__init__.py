"""Many problems on the same points: pairs of classes, folds, and rows left out."""
