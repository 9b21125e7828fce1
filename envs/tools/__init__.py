"""The tool tasks: grasp a tool that was never seen before, then sweep or hammer with it."""
