"""Policies for the tasks: shipped weights, baselines, training and evaluation."""

from twincell.agents.connector.end_to_end import AssemblyExtractor
from twincell.agents.policy import Policy
from twincell.agents.tasks import collect, load_policy, train
from twincell.agents.tools.extractor import ToolExtractor

__all__ = ["AssemblyExtractor", "Policy", "ToolExtractor", "collect", "load_policy", "train"]
