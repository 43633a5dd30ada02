"""Carries the engine's RPC requests to a worker on another computer."""
