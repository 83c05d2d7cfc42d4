"""Checks of the config's `texts` section."""

from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.runtime.doctor.broker_checks import BrokerChecker
from stream_explainer.runtime.doctor.check_results import CheckResult, build_acl_result
from stream_explainer.text.incident_join import TextConfig
from stream_explainer.text.model import TextModel


def check_text_model(text_config: TextConfig) -> CheckResult:
    """Check that `text_config.model` can be loaded."""
    try:
        model = TextModel.load(text_config.model)
    except UserError as error:
        fix = "Set texts.model to a file from `stream-explainer text train`."
        return CheckResult("problem", "texts", str(error), fix)
    return CheckResult("ok", "texts", f"{model.version} classifies texts into {len(model.classes)} classes.")


def check_text_topic(text_config: TextConfig, broker: BrokerChecker) -> CheckResult:
    """Check that `text_config.topic` exists on `broker` and is readable."""
    topic = text_config.topic
    if topic not in broker.topics:
        fix = f"Create it, or correct texts.topic.{format_suggestion(topic, broker.topics)}"
        return CheckResult(
            "problem", "texts", f"The topic {topic} does not exist, or is hidden from this user.", fix
        )
    if not broker.is_authorized(topic, "READ"):
        acl_command = broker.commands.format_add_acl(["Read"], "topic", topic)
        return build_acl_result("texts", f"This user may not read {topic}.", acl_command)
    return CheckResult("ok", "texts", f"Texts are read from {topic}.")
