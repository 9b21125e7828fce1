"""Path-traced scenes of real equipment, which share nothing with the training scenes, and the suites that use them."""
