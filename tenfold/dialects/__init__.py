"""The nn and loop dialects, and the text of whole modules."""
