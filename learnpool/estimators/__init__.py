"""The estimators, and the way from images to their store of codes."""
