"""Symbiotic neuroevolution on a compiled core.

Start with `evolve`, for one run, and `compare`, for many. The public names are listed in `__init__.pyi`.
Each is imported when it is first used, to start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("__version__")  # `import *` must not replace the importer's own
