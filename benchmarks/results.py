"""Figures and their targets."""

import statistics
from dataclasses import dataclass
from typing import Any


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    """Samples of one quantity. More is better if the unit is a rate, and worse otherwise."""

    samples: list[float]
    unit: str
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def cost(self) -> float:
        return 1 / self.median if self.unit.endswith("/s") else self.median

    def __str__(self) -> str:
        text = f"{rounded(self.median)} {self.unit}".replace(" /s", "/s").strip()
        if len(self.samples) >= 10:
            low, _, high = statistics.quantiles(self.samples)
            text += f" (IQR {rounded(low)} to {rounded(high)})"
        elif len(self.samples) > 1:
            text += f" ({rounded(min(self.samples))} to {rounded(max(self.samples))})"
        return f"{text}; {self.note}" if self.note else text


@dataclass(frozen=True)
class Row:
    """`ours` beside `other`, with at most one target. A ratio has no verdict while the peer is left out."""

    work: str
    ours: Figure
    against: str = ""
    other: Figure | None = None
    times_better: float | None = None
    times_cost: float | None = None
    at_most: float | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Row:
        figures = {name: Figure(**fields[name]) for name in ("ours", "other") if fields[name]}
        return cls(**fields | figures)

    @property
    def cost_ratio(self) -> float:
        assert self.other
        return self.ours.cost / self.other.cost

    @property
    def met(self) -> bool | None:
        if self.other and self.times_better is not None:
            return self.cost_ratio * self.times_better <= 1
        if self.other and self.times_cost is not None:
            return self.cost_ratio <= self.times_cost
        return None if self.at_most is None else self.ours.median <= self.at_most

    def cells(self) -> list[str]:
        ratio = target = ""
        if self.other and self.other.median:
            as_cost = self.times_cost is not None or (self.times_better is None and self.cost_ratio > 1)
            ratio = f"{self.cost_ratio:.2f}x the cost" if as_cost else f"{1 / self.cost_ratio:.2f}x better"
        if self.times_better is not None:
            target = f"≥ {self.times_better:g}x better"
        elif self.times_cost is not None:
            target = f"≤ {self.times_cost:g}x the cost"
        elif self.at_most is not None:
            target = f"≤ {self.at_most:g} {self.ours.unit}".strip()
        other = f"{self.against}: {self.other}" if self.other else ""
        return [self.work, str(self.ours), other, ratio, target]


@dataclass(frozen=True)
class Outcome:
    """What one scenario gave. A failure keeps the rows that came before it."""

    rows: list[Row]
    seconds: float
    failure: str = ""
