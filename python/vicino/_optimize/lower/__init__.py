"""The rules that turn torch's operators into the engine's. Only this package knows ATen."""

from vicino._optimize.lower import indexing, layers, ours, pointwise, reductions, views
from vicino._optimize.lower.rules import Call, Rule, rule_for

__all__ = [
    "Call",
    "Rule",
    "indexing",
    "layers",
    "ours",
    "pointwise",
    "reductions",
    "rule_for",
    "views",
]
