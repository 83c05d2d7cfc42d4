"""Classification of short IT texts, explained by pertinent positive and negative words."""
