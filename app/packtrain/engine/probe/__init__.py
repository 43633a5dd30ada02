"""The child that lists, checks and times devices, and profiles models."""
