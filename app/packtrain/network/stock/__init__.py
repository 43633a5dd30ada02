"""Links to llama.cpp's own rpc-server."""
