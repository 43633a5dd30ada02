"""Finding a model by its name on any computer, and getting new ones."""
