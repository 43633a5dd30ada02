"""The computers at hand: this one's devices, paired lenders and stock servers."""
