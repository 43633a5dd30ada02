"""`packtrain.Llama`, the drop-in for llama-cpp-python's. It runs in the caller's own process."""
