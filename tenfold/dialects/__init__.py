"""The dim algebra and the nn and loop dialects."""
