"""Policies for the tasks: shipped weights, baselines, training and evaluation."""

from twincell.agents.connector.sac import AssemblyExtractor
from twincell.agents.policy import Policy
from twincell.agents.tasks import load_policy, train

__all__ = ["AssemblyExtractor", "Policy", "load_policy", "train"]
