"""The command line. `main` declares the options, and imports each command's module lazily."""
