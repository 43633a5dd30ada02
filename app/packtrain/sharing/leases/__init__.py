"""Lending devices to a runner on another computer."""
