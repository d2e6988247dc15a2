"""Time models: a module for each value of `model` under `[time]`."""

from certkit.kinds import Kinds
from certkit.system.time.model import TimeModel

TIME_MODELS = Kinds[TimeModel](__name__, TimeModel, "time model")
