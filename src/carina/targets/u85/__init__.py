"""The Ethos-U85 family."""
