"""The catalog's TOML files, and the matching of their rules against metric names."""

import re
import tomllib
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec

from stream_explainer.telemetry.catalog.config import MetricDefinition
from stream_explainer.telemetry.catalog.metric_info import Role

# The first matching rule applies. Telegraf precedes LDMS because both have a sampler named procstat.
_SOURCE_FILES = (
    *("exclusions", "linux", "telegraf", "ldms", "infiniband", "node_exporter", "dcgm"),
    *("clustercockpit", "nmon", "bmc"),
)
_PLAIN_NAMES_FILE = "plain_names"
_WORD_BOUNDARY = re.compile(
    r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[a-z]{3})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})"
    r"|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
)
_compile_pattern = cache(re.compile)


class CatalogRule(MetricDefinition, frozen=True, omit_defaults=True):
    """One entry of a catalog file, merged with the keys of its group. Patterns are regular expressions."""

    # A rule of a source matches whole names. A group named `device` in `name` or `suffix` gives the device.
    sampler: str = ".*"
    prefix: str = ""
    name: str = ""
    suffix: str = ""
    device: str = ".*"  # the text after "#"
    # A rule for plain names matches if each of `words` occurs in the name, and `without` does not.
    words: tuple[str, ...] = ()
    without: str = ""

    assumed_unit: str = ""  # applies if neither `unit` nor the name gives one
    secondary: bool = False
    numbered_devices: bool = False  # numbers in the name identify a device
    exclude: str | None = None  # the reason


class UnitRule(NamedTuple):
    """Words in a name that state its unit. With `roles`, they do so only for those roles."""

    words: str
    unit: str
    roles: tuple[Role, ...] = ()


class RuleMatch(NamedTuple):
    """The catalog rule that matched a metric name."""

    rule: CatalogRule
    device_span: tuple[int, int] | None = None  # the part of the name that identifies the device


class RuleSet:
    """The built-in rules. `samplers` are the patterns of the samplers whose topics are read by default."""

    def __init__(self) -> None:
        sources = [_read_catalog_file(name) for name in _SOURCE_FILES]
        plain_names = _read_catalog_file(_PLAIN_NAMES_FILE)
        self.samplers: list[str] = [sampler for source in sources for sampler in source.get("samplers", ())]
        self.source_rules = [rule for source in sources for rule in _build_rules(source)]
        self.plain_rules = _build_rules(plain_names)
        self._unit_rules = [UnitRule(**entry) for entry in plain_names["units"]]
        self._rate_words: str = plain_names["rate_words"]
        self._get_sampler_rules = lru_cache(1024)(self._select_sampler_rules)

    def match_source_rule(self, name: str, device: str, sampler: str) -> RuleMatch | None:
        """Return the first rule of a known source for the metric `name#device::sampler`."""
        for rule, name_pattern in self._get_sampler_rules(sampler):
            if (match := name_pattern.fullmatch(name)) and _compile_pattern(rule.device).fullmatch(device):
                return RuleMatch(rule, match.span("device") if match.groupdict().get("device") else None)
        return None

    def match_plain_rule(self, name: str) -> RuleMatch | None:
        """Return the first rule whose words occur in `name`."""
        text = split_words(name)
        for rule in self.plain_rules:
            if all(_contains_words(text, words) for words in rule.words) and not (
                rule.without and _contains_words(text, rule.without)
            ):
                return RuleMatch(rule)
        return None

    def find_stated_unit(self, name: str, role: Role | None) -> str:
        """Return the unit symbol that `name` states, as in `used_mb` or `read-KB/s`; empty if none."""
        text = split_words(name)
        for rule in self._unit_rules:
            if (not rule.roles or role in rule.roles) and _contains_words(text, rule.words):
                is_rate = "/" not in rule.unit and _contains_words(text, self._rate_words)
                return f"{rule.unit}/s" if is_rate else rule.unit
        return "count/s" if _contains_words(text, self._rate_words) else ""

    def _select_sampler_rules(self, sampler: str) -> list[tuple[CatalogRule, re.Pattern[str]]]:
        return [
            (rule, _compile_pattern(f"(?:{rule.prefix})(?:{rule.name})(?:{rule.suffix})", re.DOTALL))
            for rule in self.source_rules
            if _compile_pattern(rule.sampler).fullmatch(sampler)
        ]


@cache
def load_rules() -> RuleSet:
    """Read the built-in catalog files, once for each process."""
    return RuleSet()


def split_words(name: str) -> str:
    """Return `name` as lower-case words and numbers, separated by spaces.

    >>> split_words("CPU1Temp"), split_words("memUsed [GiB]"), split_words("%idle"), split_words("rx-kB/s")
    ('cpu 1 temp', 'mem used gib', 'percent idle', 'rx kb per s')
    """
    text = _WORD_BOUNDARY.sub(" ", name).lower().replace("%", " percent ")
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"/(s|sec)\b", " per s", text)))


def _contains_words(text: str, words: str) -> bool:
    return bool(_compile_pattern(rf"\b(?:{words})\b").search(text))


def _read_catalog_file(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def _build_rules(document: dict[str, Any]) -> list[CatalogRule]:
    """A group's keys are defaults for its `metrics`. With `scopes`, each rule is repeated in each scope."""
    rules = []
    for group in document["group"]:
        defaults = {key: value for key, value in group.items() if key not in ("metrics", "scopes")}
        for scope in group.get("scopes", [{}]):
            rules += [msgspec.convert(defaults | scope | entry, CatalogRule) for entry in group["metrics"]]
    return rules
