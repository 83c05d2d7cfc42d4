"""Detection quality with no model. docs/reference-quality.md has the commands and the results."""
