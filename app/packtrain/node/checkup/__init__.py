"""The full check: every device is tried with a generated model, in each way that Packtrain uses one."""
