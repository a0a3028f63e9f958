"""Functions on top of the explainers: cross-validation, model comparison and reason codes."""
