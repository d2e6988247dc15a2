"""Plants: their description, their file format and the built-in ones."""
