"""Policies for the tasks: shipped weights, baselines, training and evaluation."""

from twincell.agents.connector.end_to_end import AssemblyExtractor
from twincell.agents.policy import Policy
from twincell.agents.tasks import load_policy, train

__all__ = ["AssemblyExtractor", "Policy", "load_policy", "train"]
