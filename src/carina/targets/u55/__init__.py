"""The Ethos-U55 and U65 family."""
