"""The layers of a model, from codes to scores."""
