"""The engine's libraries, devices and models, as Python sees them."""
