"""The processing stages in order, model routing and model replacement. No module here performs I/O."""
