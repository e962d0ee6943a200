"""The state store: its rows, and each key's state and timers in them."""
