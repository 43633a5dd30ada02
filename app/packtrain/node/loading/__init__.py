"""From a model's name to a runner that holds it, and back to one after a fault."""
