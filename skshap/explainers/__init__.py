"""The two explainer classes: parameters, names and shapes on top of the engine."""
