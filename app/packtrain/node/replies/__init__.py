"""Those who ask the loaded model for replies: the chat, other programs and the benchmark."""
