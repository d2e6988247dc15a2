"""The checker's own account of each time model."""

from certkit.checker.time.rules import TimeRules
from certkit.kinds import Kinds

TIME_RULES = Kinds[TimeRules](__name__, TimeRules, "time model in the checker called")
