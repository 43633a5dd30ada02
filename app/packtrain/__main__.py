"""`python -m packtrain`."""

from packtrain.launch import main

main()
