"""The chunks of models that borrowers have sent, and both sides of sending them."""
