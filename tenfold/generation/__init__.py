"""Language models: their folders, their import as a step on one sequence, tokens and text."""
