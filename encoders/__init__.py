"""VAE encoders, their training, and the observation wrappers that apply them."""

import lazy_loader

# The names in `__init__.pyi` load on first use, so that a module that needs no torch starts without it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
