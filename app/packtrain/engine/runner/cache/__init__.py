"""The prompt cache: what has been read, in the engine's sequences, in RAM and on disk."""
