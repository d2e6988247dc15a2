"""Simulates controllers from common initial states, and compares them. Nothing here is a proof."""

from certkit.evaluation.episodes import Episodes, simulate, trajectories
from certkit.evaluation.protocol import Protocol, choose_protocol, initial_states
from certkit.evaluation.scores import Evaluation, Score, evaluate

__all__ = [
    "Episodes",
    "Evaluation",
    "Protocol",
    "Score",
    "choose_protocol",
    "evaluate",
    "initial_states",
    "simulate",
    "trajectories",
]
