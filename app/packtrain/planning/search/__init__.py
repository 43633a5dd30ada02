"""Finds the layouts that are worth pricing, and picks the best."""
