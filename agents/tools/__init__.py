"""TOG-Net and the baselines for the tool tasks."""
