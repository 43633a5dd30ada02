"""Other computers' devices, for the engine in this process: a runner, a probe or a Python program."""
