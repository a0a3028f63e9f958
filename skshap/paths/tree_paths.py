"""`TreePaths`: the representation that every model is converted to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skshap.inputs import InputRules, RowReader, create_reader
from skshap.paths.container import DEFAULT_MAX_BYTES, File
from skshap.paths.output import OutputRules
from skshap.paths.path_list import Path, iter_tree_paths
from skshap.paths.serialization import TREES_KIND, read_file, write_file
from skshap.paths.traversal import ReferencePredictor
from skshap.paths.tree_arrays import TreeArrays, build_tree_arrays
from skshap.paths.tree_builder import build_node_arrays
from skshap.paths.validation import validate_layout, validate_nodes, validate_output_labels
from skshap.registry import get_fitted_adapter
from skshap.utils.arrays import Array, make_read_only

# The sum of two sibling covers is finite up to this value.
_MAX_COVER = float(np.finfo(np.float64).max) / 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreePaths:
    """Every root-to-leaf path of a tree ensemble, with common prefixes stored once.

    The raw output for a row is `offset` plus the `value` of the leaf that it reaches in each tree. An instance is
    validated on construction, is immutable, and shares no memory with its arguments. Nodes that no root reaches are
    ignored. Depth is unlimited, and category codes must be below 2**24.

    Parameters
    ----------
    left, right : array-like of shape (n_nodes,)
        The index of each node's children within its tree; -1 at a leaf.
    feature : array-like of shape (n_nodes,)
        The input column that each split tests.
    threshold : array-like of shape (n_nodes,)
        At a numeric split, a row goes left if `x <= threshold`.
    value : array-like of shape (n_nodes,) or (n_nodes, n_leaf_values)
        The leaf values. The entries of splits are ignored.
    cover : array-like of shape (n_nodes,) or (0,)
        The training weight of each node; empty if the model stores none. Only the ratio between siblings is used.
    inputs : InputRules
        How the model reads its input.
    output : OutputRules, optional
        What the raw output means. By default it is the prediction.
    missing_left : array-like of shape (n_nodes,), optional
        Whether a missing value goes left. By default it goes right.
    zero_missing : array-like of shape (n_nodes,), optional
        Whether zero counts as a missing value. By default it does not.
    category_set : array-like of shape (n_nodes,), optional
        The index of the set of category codes that go left, or -1, the default, for a numeric split.
    category_bounds : array-like of shape (n_sets + 1,), optional
        Set i is stored in `category_words[category_bounds[i]:category_bounds[i + 1]]`.
    category_words : array-like of shape (n_words,), optional
        The sets as bitsets: code c is bit `c % 32` of its set's word `c // 32`.
    lowest_code : float, default=0.0
        At a categorical split, a value from `lowest_code` up is truncated to a code, and a lower one is in no set.
    tree_bounds : array-like of shape (n_trees + 1,), optional
        Tree i has the nodes `tree_bounds[i]:tree_bounds[i + 1]`. By default all nodes form one tree.
    tree_root : array-like of shape (n_trees,), optional
        The index of each root within its tree; 0 by default.
    tree_output : array-like of shape (n_trees,), optional
        The first of the `n_leaf_values` consecutive outputs that each tree adds to; 0 by default.
    offset : array-like of shape (n_outputs,), optional
        The constant term of each output; 0 by default.
    n_active_trees : int, optional
        The number of leading trees that are used without a `tree_limit`, as after early stopping; all by default.

    Attributes
    ----------
    reachable : ndarray of shape (n_nodes,)
        Whether a root reaches each node.
    used_features : ndarray of shape (n_used_features,)
        The sorted input columns that a reachable split tests.
    tree_range : ndarray of shape (2, n_trees, n_leaf_values)
        The minimum and the maximum leaf value of each tree.
    tree_depth : ndarray of shape (n_trees,)
        The number of splits on the longest path of each tree.

    Raises
    ------
    ValueError
        If the arrays disagree in length, an index is out of range, the nodes do not form trees, a leaf value or a
        cover is not finite, a cover is negative, or a threshold is NaN.
    TypeError
        If an argument has the wrong type.

    Examples
    --------
    >>> from skshap import InputRules, TreePaths
    >>> stump = TreePaths(
    ...     left=[1, -1, -1],
    ...     right=[2, -1, -1],
    ...     feature=[0, -1, -1],
    ...     threshold=[0.5, 0, 0],
    ...     value=[0, 1, 3],
    ...     cover=[10, 4, 6],
    ...     inputs=InputRules(n_features=1),
    ... )
    >>> stump.predict([[0], [1]])
    array([1., 3.])
    """

    left: Array
    right: Array
    feature: Array
    threshold: Array
    value: Array
    cover: Array
    inputs: InputRules
    output: OutputRules = field(default_factory=OutputRules)
    # `__post_init__` replaces each None with the field's default.
    missing_left: Array = None  # type: ignore[assignment]
    zero_missing: Array = None  # type: ignore[assignment]
    category_set: Array = None  # type: ignore[assignment]
    category_bounds: Array = None  # type: ignore[assignment]
    category_words: Array = None  # type: ignore[assignment]
    lowest_code: float = 0.0
    tree_bounds: Array = None  # type: ignore[assignment]
    tree_root: Array = None  # type: ignore[assignment]
    tree_output: Array = None  # type: ignore[assignment]
    offset: Array = None  # type: ignore[assignment]
    n_active_trees: int = None  # type: ignore[assignment]

    reachable: Array = field(init=False)
    used_features: Array = field(init=False)
    tree_range: Array = field(init=False)
    tree_depth: Array = field(init=False)
    arrays: TreeArrays = field(init=False)

    def __post_init__(self) -> None:
        for name, rules_type in (("inputs", InputRules), ("output", OutputRules)):
            if not isinstance(getattr(self, name), rules_type):
                raise TypeError(f"{name} must be an instance of {rules_type.__name__}, not {getattr(self, name)!r}.")
        arrays = build_tree_arrays(self.get_arguments())
        validate_layout(arrays)
        validate_output_labels(self.output, self.output.count_outputs(len(arrays.offset)))
        tree_count = len(arrays.tree_root)
        active_tree_count = tree_count if self.n_active_trees is None else self.n_active_trees
        if active_tree_count not in range(tree_count + 1):
            raise ValueError(f"n_active_trees must be an integer from 0 to {tree_count}, not {active_tree_count!r}.")
        if not -1 < self.lowest_code <= 0:
            raise ValueError(f"lowest_code must be above -1 and at most 0, not {self.lowest_code!r}.")
        summary = validate_nodes(arrays, self.n_features)
        if summary.max_cover.max(initial=0) > _MAX_COVER:
            arrays = arrays._replace(cover=make_read_only(arrays.cover / 2))
        # The dataclass is frozen, so its attributes cannot be assigned.
        vars(self).update(
            arrays._asdict(),
            arrays=arrays,
            lowest_code=float(self.lowest_code),
            n_active_trees=int(active_tree_count),
            reachable=make_read_only(summary.is_reachable),
            used_features=make_read_only(np.flatnonzero(summary.is_feature_used)),
            tree_range=make_read_only(summary.leaf_range),
            tree_depth=make_read_only(summary.max_depth),
        )

    @classmethod
    def from_model(cls, model: Any) -> TreePaths:
        """Convert a fitted model, and check the result against the model's own prediction.

        Parameters
        ----------
        model : object
            A fitted tree model of a supported library.

        Returns
        -------
        TreePaths
            The model's trees.

        Raises
        ------
        UnsupportedModelError
            If the model, or a part of it, cannot be represented.
        SelfCheckError
            If the converted trees do not reproduce the model's prediction.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreePaths
        >>> TreePaths.from_model(DecisionTreeRegressor().fit([[0, 0], [1, 0]], [1.0, 3.0]))
        TreePaths(1 trees, 2 features, 1 outputs)
        """
        return model if isinstance(model, TreePaths) else get_fitted_adapter(model).convert_and_check()

    @classmethod
    def from_paths(
        cls,
        paths: Iterable[Path],
        *,
        n_features: int | None = None,
        offset: ArrayLike | None = None,
        inputs: InputRules | None = None,
        output: OutputRules | None = None,
    ) -> TreePaths:
        """Build the model that sums the values of all paths whose conditions a row satisfies.

        Parameters
        ----------
        paths : iterable of Path
            The paths. Consecutive ones share a tree while their prefixes agree.
        n_features : int, optional
            The number of input columns, if `inputs` is not given. By default the model accepts any table that has
            the features of the conditions.
        offset : float or array-like of shape (n_outputs,), optional
            The constant term of each output; 0 by default.
        inputs : InputRules, optional
            How the model reads its input.
        output : OutputRules, optional
            What the raw output means.

        Returns
        -------
        TreePaths
            The model.

        Raises
        ------
        ValueError
            If the paths differ in their number of values, or a condition's feature or cover is out of range.

        Examples
        --------
        >>> from skshap import Condition, Path, TreePaths
        >>> path = Path(4.0, [Condition(0, lower=0.5, cover=0.5), Condition(1, lower=0.5, cover=0.5)])
        >>> TreePaths.from_paths([path], offset=1.0).predict([[1, 1], [1, 0]])
        array([5., 1.])
        """
        arrays = build_node_arrays(paths, offset)
        if inputs is None:
            min_feature_count = int(arrays["feature"].max(initial=-1)) + 1
            inputs = (
                InputRules(min_feature_count, allow_extra_features=True)
                if n_features is None
                else InputRules(n_features)
            )
        return cls(**arrays, inputs=inputs, output=output or OutputRules())

    def iter_paths(self, tree_limit: int | None = None) -> Iterator[Path]:
        """Iterate over the root-to-leaf paths, with the conditions on a repeated feature merged into one.

        Parameters
        ----------
        tree_limit : int, optional
            The number of leading trees, or -1 for all. The default is `n_active_trees`.

        Returns
        -------
        iterator of Path
            The paths of each tree, from left to right.

        Raises
        ------
        ValueError
            If `tree_limit` is invalid.

        Examples
        --------
        >>> from skshap import Condition, Path, TreePaths
        >>> paths = TreePaths.from_paths([Path(4.0, [Condition(0, lower=0.5, cover=0.25)])])
        >>> [(path.value, path.conditions[0].cover) for path in paths.iter_paths()]
        [(0.0, 0.75), (4.0, 0.25)]
        """
        tree_count = self.resolve_tree_limit(tree_limit)
        return (path for tree in range(tree_count) for path in iter_tree_paths(self.arrays, tree))

    def predict(self, X: Any, tree_limit: int | None = None) -> Array:
        """Compute the raw output.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_features)
            The rows.
        tree_limit : int, optional
            The number of leading trees, or -1 for all. The default is `n_active_trees`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The raw output. It is one-dimensional for a model with one output.

        Raises
        ------
        ValueError or TypeError
            If the model cannot read `X`, or `tree_limit` is invalid.

        Examples
        --------
        >>> from skshap import Condition, Path, TreePaths
        >>> TreePaths.from_paths([Path(4.0, [Condition(0, lower=0.5, cover=0.25)])]).predict([[0], [1]])
        array([0., 4.])
        """
        margins = self.predict_rows(self.create_reader(X), self.resolve_tree_limit(tree_limit))
        return margins[:, 0] if self.n_outputs == 1 else margins

    def apply(self, X: Any, tree_limit: int | None = None) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_features)
            The rows.
        tree_limit : int, optional
            The number of leading trees, or -1 for all. The default is `n_active_trees`.

        Returns
        -------
        ndarray of shape (n_rows, n_selected_trees)
            The index of each leaf within its tree, as the model's library numbers it.

        Raises
        ------
        ValueError or TypeError
            If the model cannot read `X`, or `tree_limit` is invalid.

        Examples
        --------
        >>> from skshap import Condition, Path, TreePaths
        >>> TreePaths.from_paths([Path(4.0, [Condition(0, lower=0.5, cover=0.25)])]).apply([[0], [1]]).tolist()
        [[1], [2]]
        """
        reader = self.create_reader(X)
        tree_count = self.resolve_tree_limit(tree_limit)
        leaves = np.empty((reader.row_count, tree_count), np.int32)
        for rows, matrix in reader.iter_host_batches():
            self._predictor.route_rows(matrix, tree_count, leaves=leaves[rows])
        return leaves

    def save(self, file: File) -> None:
        """Write the model in a versioned format that holds no pickle.

        Parameters
        ----------
        file : str, path-like or binary file
            A path, where an existing file is replaced atomically, or a file that is open for writing.

        Raises
        ------
        TypeError
            If a label is not a string, bytes, a real number, a date, a time span, None or a tuple of those.
        OSError
            If `file` cannot be written.

        Examples
        --------
        >>> import tempfile
        >>> from skshap import Path, TreePaths
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     TreePaths.from_paths([Path(4.0)]).save(f"{directory}/model.skshap")
        """
        write_file(file, TREES_KIND, self.get_arguments(), {})

    @classmethod
    def load(cls, file: File, *, max_bytes: int = DEFAULT_MAX_BYTES) -> TreePaths:
        """Read a file that `save` wrote, in this or an earlier release. The model's library is not needed.

        Parameters
        ----------
        file : str, path-like or binary file
            A path, or a file that is read from its current position to its end.
        max_bytes : int, default=8 * 2**30
            The maximum size of the file.

        Returns
        -------
        TreePaths
            The saved model.

        Raises
        ------
        ValueError
            If the file is truncated, altered, larger than `max_bytes`, in a newer format, or an explainer's.
        OSError
            If `file` cannot be read.

        Examples
        --------
        >>> import tempfile
        >>> from skshap import Path, TreePaths
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     TreePaths.from_paths([Path(4.0)], n_features=1).save(f"{directory}/model.skshap")
        ...     TreePaths.load(f"{directory}/model.skshap").predict([[0]])
        array([4.])
        """
        return read_file(file, max_bytes, TREES_KIND, lambda arguments, _: cls(**arguments))

    @property
    def n_features(self) -> int:
        """The number of input columns, plus that of any `InputRules.derived_features`."""
        derived_features = self.inputs.derived_features
        return self.inputs.n_features + (0 if derived_features is None else len(derived_features.column_sets))

    @property
    def n_outputs(self) -> int:
        """The number of raw outputs."""
        return len(self.offset)

    @property
    def n_trees(self) -> int:
        """The number of trees, including those after `n_active_trees`."""
        return len(self.tree_root)

    @property
    def has_covers(self) -> bool:
        """Whether the model stores the covers that path-dependent values need."""
        return len(self.cover) == len(self.left)

    # The remaining members serve skshap's other packages, and are not public API.

    @property
    def max_tree_size(self) -> int:
        """The node count of the largest tree."""
        return int(np.diff(self.tree_bounds).max(initial=0))

    @cached_property
    def tree_magnitude(self) -> Array:
        """The maximum absolute leaf value of each tree, of shape (trees, values per leaf)."""
        return np.maximum(-self.tree_range[0], self.tree_range[1])

    @cached_property
    def output_magnitude(self) -> Array:
        """An upper bound on each absolute raw output, which is the scale of its rounding errors."""
        magnitude = np.abs(self.offset)
        for column in range(self.value.shape[1]):
            magnitude += np.bincount(self.tree_output + column, self.tree_magnitude[:, column], self.n_outputs)
        return magnitude

    @cached_property
    def matrix_column_index(self) -> Array:
        """The column of each used feature in the matrices that `create_reader` yields, of shape (features,)."""
        column_index = np.zeros(self.n_features, np.int32)
        column_index[self.used_features] = np.arange(len(self.used_features))
        return make_read_only(column_index)

    def resolve_tree_limit(self, tree_limit: int | None) -> int:
        """Return the number of leading trees that `tree_limit` selects."""
        if tree_limit is None:
            return self.n_active_trees
        is_integer = isinstance(tree_limit, Integral) and not isinstance(tree_limit, bool)
        if not (is_integer and (tree_limit > 0 or tree_limit == -1)):
            raise ValueError(
                f"tree_limit must be None, -1 (all trees) or a positive number of trees, not {tree_limit!r}."
            )
        return self.n_trees if tree_limit == -1 else min(int(tree_limit), self.n_trees)

    def create_reader(self, X: Any, parameter: str = "X", names: Sequence[str] | None = None) -> RowReader:
        """Return a reader of the used features of `X`."""
        return create_reader(X, self.inputs, self.used_features, parameter, names)

    def predict_rows(self, reader: RowReader, tree_count: int) -> Array:
        """Return the raw output for all rows of `reader`, of shape (rows, outputs)."""
        margins = np.empty((reader.row_count, self.n_outputs))
        for rows, matrix in reader.iter_host_batches():
            self._predictor.route_rows(matrix, tree_count, margins[rows])
        return margins

    def predict_matrix(self, matrix: Array, tree_count: int) -> Array:
        """Return the raw output for a matrix from `create_reader`, of shape (rows, outputs)."""
        margins = np.empty((len(matrix), len(self.offset)))
        self._predictor.route_rows(matrix, tree_count, margins)
        return margins

    def recount_covers(self, batches: Iterable[tuple[Array, Array]]) -> TreePaths:
        """Return these trees with the weight of the rows that reach each node as its cover.

        Each batch is a matrix from `create_reader` and the weights of its rows.
        """
        return replace(self, cover=make_read_only(self._predictor.count_covers(batches)))

    @cached_property
    def _predictor(self) -> ReferencePredictor:
        return ReferencePredictor(self.arrays, self.tree_depth, self.matrix_column_index, self.lowest_code)

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments that give an equal instance."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def __getstate__(self) -> dict[str, Any]:
        return self.get_arguments()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state)  # type: ignore[misc]

    def __deepcopy__(self, memo: Any) -> TreePaths:
        return self

    def __repr__(self) -> str:
        return f"TreePaths({self.n_active_trees} trees, {self.n_features} features, {self.n_outputs} outputs)"
