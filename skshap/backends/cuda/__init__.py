"""The CUDA back end: kernels compiled by NVRTC, on CuPy arrays. Only `runtime` and `nvrtc` import CUDA libraries."""
