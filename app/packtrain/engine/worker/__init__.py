"""The child that runs llama.cpp's RPC server."""
