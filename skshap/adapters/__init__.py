"""One adapter per model family. Every quirk of a model library ends here.

`skshap.registry` imports a library's module when the first model of that library arrives.
"""

from skshap.adapters.base import Adapter

__all__ = ["Adapter"]
