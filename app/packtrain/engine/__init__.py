"""Everything that loads native code. All but `Llama` runs in child processes."""
