"""The table model with links: each cell is drawn given z's size and the cells that are known so far."""
