"""rlpipe is a pipeline for Atari reinforcement learning with pluggable preprocessors.

`__init__.pyi` lists the whole public API. Each name loads on first use, so `import rlpipe` stays light.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
