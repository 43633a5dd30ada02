"""The child that holds one loaded model and writes its replies."""
