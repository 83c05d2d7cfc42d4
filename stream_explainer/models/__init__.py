"""An import path that users' pickles contain. The models are in `stream_explainer.detection`."""
