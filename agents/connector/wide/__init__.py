"""The method that trains the shipped policy, on wide scenes."""
