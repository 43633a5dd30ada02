"""The operating system, threads and asyncio, with nothing of models or computers."""
