"""What a user is told about a model, and the files that carry it."""
