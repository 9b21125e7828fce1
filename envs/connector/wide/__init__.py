"""The scenes of `randomize="wide"`: connectors as a workshop has them."""
