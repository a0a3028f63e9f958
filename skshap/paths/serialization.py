"""The content of a saved file: the trees, and the state of the explainer that saved them, if any.

The header is a JSON object. Its "arrays" lists the dtype and shape of each data block, its "kind" names the class that
saved the file, and its "trees" holds the constructor arguments of a `TreePaths`. In format 1 those arguments are the
whole header, with the arrays' shapes in "shapes".
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from skshap.inputs.serialization import deserialize_rules, serialize_rules
from skshap.paths.container import ALIGNMENT, Container, File, get_file_name, read_container, write_container
from skshap.paths.json_values import ARRAY_KINDS, decode_value, encode_value
from skshap.paths.output import OutputRules
from skshap.paths.tree_arrays import ARRAY_TYPES
from skshap.utils.arrays import Array, make_read_only

TREES_KIND = "TreePaths"


def write_file(file: File, kind: str, tree_arguments: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Save the constructor arguments of a `TreePaths`, and the other `state` of an object of the class `kind`."""
    rules = {"inputs": serialize_rules(tree_arguments["inputs"]), "output": asdict(tree_arguments["output"])}
    arrays: list[Array] = []
    header = encode_value({"kind": kind, "trees": {**tree_arguments, **rules}, **state}, "", arrays)
    dtypes = [array.dtype.newbyteorder("<") for array in arrays]
    header["arrays"] = [(dtype.str, array.shape) for dtype, array in zip(dtypes, arrays, strict=True)]
    blocks = (array.astype(dtype, copy=False).tobytes() for dtype, array in zip(dtypes, arrays, strict=True))
    write_container(file, json.dumps(header).encode(), blocks)


def read_file[Result](
    file: File, max_bytes: int, kind: str, restore: Callable[[dict[str, Any], dict[str, Any]], Result]
) -> Result:
    """Verify a file of `kind` or of plain trees, and return `restore(tree_arguments, state)`."""
    container = read_container(file, max_bytes)
    try:
        state = _decode_header(container)
        actual_kind = state.pop("kind")
        if actual_kind in (kind, TREES_KIND):
            return restore(_decode_tree_arguments(state.pop("trees"), container.version), state)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{get_file_name(file)} is corrupt or incompatible: {reason}") from error
    raise ValueError(f"{get_file_name(file)} holds a {actual_kind}, not a {kind}. Read it with {actual_kind}.load.")


def _decode_header(container: Container) -> dict[str, Any]:
    header = json.loads(container.header)
    if container.version == 1:
        shapes = header.pop("shapes")
        layouts = [(np.dtype(ARRAY_TYPES[name]).newbyteorder("<"), shape) for name, shape in shapes.items()]
        arrays = dict(zip(shapes, _read_arrays(container.data, layouts), strict=True))
        return {"kind": TREES_KIND, "trees": decode_value(header, ()) | arrays}
    layouts = header.pop("arrays")
    return decode_value(header, _read_arrays(container.data, layouts))


def _read_arrays(data: memoryview, layouts: Iterable[tuple[Any, Any]]) -> list[Array]:
    """Return a view of `data` for each (dtype, shape) in `layouts`. The views do not overlap."""
    arrays = []
    position = 0
    for dtype_name, shape in layouts:
        dtype = np.dtype(dtype_name)
        if dtype.kind not in ARRAY_KINDS or min(shape, default=0) < 0:
            raise ValueError(f"its header describes an array of dtype {dtype} and shape {shape}")
        size = math.prod(map(int, shape)) * dtype.itemsize
        arrays.append(np.frombuffer(data[position : position + size], dtype).reshape(shape))
        position += size + -size % ALIGNMENT
    if position != len(data):
        raise ValueError(f"its header describes {position:,} bytes of arrays, but it has {len(data):,}")
    return arrays


def _decode_tree_arguments(stored: dict[str, Any], version: int) -> dict[str, Any]:
    arrays = {name: make_read_only(stored[name]) for name in ARRAY_TYPES}
    rules = {"inputs": deserialize_rules(stored["inputs"], version), "output": OutputRules(**stored["output"])}
    return stored | arrays | rules
