"""Porous microstructures with a given thermal conductivity, each checked by finite elements."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
