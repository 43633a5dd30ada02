"""OpenAI's requests and responses, which the HTTP server and the Python API share."""
