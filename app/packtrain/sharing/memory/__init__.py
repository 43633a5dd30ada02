"""How much of each device is lent, and when it is taken back."""
