"""The memory and the time that a given layout takes."""
