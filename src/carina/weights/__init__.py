"""The weight and scale stream codecs."""
