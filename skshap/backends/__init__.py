"""The CPU and CUDA back ends: devices, memory, tiles of rows and launches. They know no algorithm."""
