"""The three detectors of the CoMTE paper."""
