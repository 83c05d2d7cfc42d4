"""Units: their conversion to base units, and the formatting of values."""

import math
from dataclasses import dataclass

_BINARY_PREFIXES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_DECIMAL_PREFIXES = ("", "k", "M", "G", "T", "P")

# Symbol: (base unit, scale). As in the kernel and in NVML, kB, MB and GB are binary multiples.
CONVERSIONS: dict[str, tuple[str, float]] = {
    "B": ("B", 1),
    "kB": ("B", 2**10),
    "MB": ("B", 2**20),
    "GB": ("B", 2**30),
    "words": ("B", 4),  # InfiniBand's data counters
    "sectors": ("B", 512),
    "pages": ("B", 4096),
    "bit": ("B", 1 / 8),
    "kbit": ("B", 1e3 / 8),
    "Mbit": ("B", 1e6 / 8),
    "Gbit": ("B", 1e9 / 8),
    "jiffies": ("core_seconds", 0.01),
    "core_seconds": ("core_seconds", 1),
    "cores": ("cores", 1),
    "%": ("fraction", 0.01),
    "fraction": ("fraction", 1),
    "s": ("s", 1),
    "ms": ("s", 1e-3),
    "us": ("s", 1e-6),
    "ns": ("s", 1e-9),
    "J": ("J", 1),
    "mJ": ("J", 1e-3),
    "uJ": ("J", 1e-6),
    "Wh": ("J", 3600),
    "kWh": ("J", 3.6e6),
    "W": ("W", 1),
    "mW": ("W", 1e-3),
    "kW": ("W", 1e3),
    "Hz": ("Hz", 1),
    "kHz": ("Hz", 1e3),
    "MHz": ("Hz", 1e6),
    "GHz": ("Hz", 1e9),
    "°C": ("degC", 1),
    "m°C": ("degC", 1e-3),
    "°F": ("degC", 5 / 9),  # valid for differences only: there is no offset
    "rpm": ("rpm", 1),
    "Mflop": ("flop", 1e6),
    "Gflop": ("flop", 1e9),
    "tasks": ("tasks", 1),
    "packets": ("packets", 1),
    "requests": ("requests", 1),
    "faults": ("count", 1),
    "count": ("count", 1),
}
_RATE_BASE_UNITS = {"core_seconds": "cores", "s": "fraction", "J": "W", "count": "1/s", "tasks": "1/s"}
_BYTE_SYMBOLS = ("B", "kB", "MB", "GB", "words", "sectors")


@dataclass(frozen=True)
class Unit:
    """The unit of a series. `base` is a key of `CONVERSIONS`, or empty if it is unknown."""

    base: str
    per_second: bool

    def __str__(self) -> str:
        return f"{self.base or '1'}/s" if self.per_second else self.base

    @classmethod
    def parse_symbol(cls, text: str) -> Unit:
        """Invert `str(unit)`.

        >>> [str(Unit.parse_symbol(text)) for text in ("kB", "B/s", "1/s", "")]
        ['kB', 'B/s', '1/s', '']
        """
        base = text.removesuffix("/s")
        return cls("" if base == "1" else base, per_second=base != text)

    def get_conversion(self) -> tuple[str, float]:
        """Return the base unit and the factor that converts a value to it; `("", 1)` if unknown.

        >>> Unit("jiffies", True).get_conversion(), Unit("kB", True).get_conversion()
        (('cores', 0.01), ('B/s', 1024))
        """
        base_unit, scale = CONVERSIONS.get(self.base, ("", 1))
        if base_unit and self.per_second:
            return _RATE_BASE_UNITS.get(base_unit, f"{base_unit}/s"), scale
        return base_unit, scale

    def format_value(self, value: float, digits: int = 2) -> str:
        """Format `value` with a unit prefix and at least `digits` significant digits.

        >>> Unit("kB", True).format_value(40_000), Unit("jiffies", True).format_value(197)
        ('39 MiB/s', '197% of a core')
        >>> Unit("", False).format_value(12_345), Unit("mJ", True).format_value(250_000)
        ('12k', '250 W')
        """
        base_unit, scale = self.get_conversion()
        rate_suffix = "/s" if self.per_second else ""
        if base_unit == "cores" and self.per_second:
            percent = value * round(100 * scale)
            return (
                f"{_format_number(percent, digits)}% of a core"
                if percent < 400
                else f"{percent / 100:.1f} cores"
            )
        if base_unit == "W" and self.per_second:
            return f"{_format_number(value * scale, digits)} W"
        if self.base == "%":
            return f"{_format_number(value, digits)}%{rate_suffix}"
        if self.base == "rpm":
            return f"{_format_number(value, digits)} rpm{rate_suffix}"
        if self.base in _BYTE_SYMBOLS:
            number, prefix = _choose_prefix(value * scale, 1024, _BINARY_PREFIXES)
            return f"{_format_number(number, digits)} {prefix}{rate_suffix}"
        if base_unit == "Hz":
            number, prefix = _choose_prefix(value * scale, 1000, _DECIMAL_PREFIXES)
            return f"{_format_number(number, digits)} {prefix}Hz{rate_suffix}"
        number, prefix = (
            _choose_prefix(value, 1000, _DECIMAL_PREFIXES) if abs(value) >= 10_000 else (value, "")
        )
        symbol = "" if self.base in ("count", "fraction") else self.base
        return f"{_format_number(number, digits)}{prefix} {symbol}".rstrip() + rate_suffix


def _choose_prefix(value: float, factor: int, prefixes: tuple[str, ...]) -> tuple[float, str]:
    power = min(int(math.log(max(abs(value), 1), factor)), len(prefixes) - 1)
    return value / factor**power, prefixes[power]


def _format_number(value: float, digits: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{float(f'{value:.{digits}g}'):g}"
