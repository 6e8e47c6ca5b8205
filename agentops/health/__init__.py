"""How the system is doing: its `figures`, its `parts`, and the `alerts` that follow from them."""
