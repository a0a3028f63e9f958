"""Compiles `TreePaths` to the flat records that the kernels of all algorithms and back ends read."""

from skshap.compiler.ensemble import CompiledEnsemble
from skshap.compiler.lowering import compile_ensemble

__all__ = ["CompiledEnsemble", "compile_ensemble"]
