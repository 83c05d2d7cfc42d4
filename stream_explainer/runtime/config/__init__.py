"""config.yaml, and the node map and schema registry that it names."""

from stream_explainer.runtime.config.reader import load_config
from stream_explainer.runtime.config.sections import Config, HttpConfig, KafkaConfig, ModelEntry

__all__ = ["Config", "HttpConfig", "KafkaConfig", "ModelEntry", "load_config"]
