"""The level finder, the counter-example store, and the searches for a claim. No proof rests on any of it."""
