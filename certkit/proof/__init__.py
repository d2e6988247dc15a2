"""From a model to a claim: the conditions, and the search for the largest level that meets them."""
