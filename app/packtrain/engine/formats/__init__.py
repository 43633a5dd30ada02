"""A model's own markup: its prompt, the parsing of its reply, and the hold on its calls and JSON."""
