"""The markup in which models read conversations and write reasoning and tool calls."""
