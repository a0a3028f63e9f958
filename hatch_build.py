"""The build hook that compiles the kernels into a wheel. It needs Numba, but no C compiler.

`SKSHAP_BUILD_LEVELS` lists the instruction-set levels, separated by spaces. The default is "host", the highest level
of this processor. "none" builds a pure Python wheel, whose kernels are compiled on first use.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        levels = os.environ.get("SKSHAP_BUILD_LEVELS", "host").split()
        if version == "editable" or levels == ["none"]:
            return
        # The directory is removed when the build's process exits.
        self._output_directory = tempfile.TemporaryDirectory()
        # The builder's settings for Numba must not reach the kernels of the wheel.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment.pop("PYTHONSAFEPATH", None)  # The package is imported from the working directory.
        arguments = ["compile", "--output-directory", self._output_directory.name, "--levels", *levels]
        subprocess.run([sys.executable, "-m", "skshap", *arguments], cwd=self.root, env=environment, check=True)
        build_data["force_include"][self._output_directory.name] = "skshap/jit/precompiled"
        build_data["pure_python"] = False
        build_data["infer_tag"] = True
