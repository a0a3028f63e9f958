"""`save` and `load` for both explainer classes, and the state of an `ExplainerCore` that they share."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

from skshap.adapters.converted_model import ConvertedModel
from skshap.attribution import Background
from skshap.errors import UnsupportedModelError
from skshap.explainers.background import BackgroundSample
from skshap.explainers.core import ExplainerCore
from skshap.explainers.options import ExplainerOptions, reject_value
from skshap.explainers.row_context import read_numbers
from skshap.explainers.schema import TableColumns
from skshap.paths import OutputRules, TreePaths
from skshap.paths.container import DEFAULT_MAX_BYTES, File
from skshap.paths.serialization import read_file, write_file
from skshap.utils.tables import is_sparse

# The other fields of a `ConvertedModel` take part in its results, and a file cannot hold them.
_TREE_AND_CHECK_FIELDS = ("paths", "adapter", "check")


class SerializationMixin:
    """Saves an explainer's core, together with the attributes that its class adds."""

    _file_kind: ClassVar[str]

    def _export_state(self) -> tuple[ExplainerCore, dict[str, Any]]:
        """Return the core, and the attributes that it does not determine."""
        raise NotImplementedError

    @classmethod
    def _restore_state(cls, core: ExplainerCore, attributes: dict[str, Any]) -> Self:
        """Return the explainer for which `_export_state` gave `core` and `attributes`."""
        raise NotImplementedError

    def save(self, file: File, model_saver: Any = None, masker_saver: Any = None) -> None:
        """Write the trees, options, background rows and names in a versioned format that holds no pickle.

        Parameters
        ----------
        file : str, path-like or binary file
            A path, where an existing file is replaced atomically, or a file that is open for writing.
        model_saver, masker_saver : object, optional
            Accepted as in shap, and without effect.

        Raises
        ------
        UnsupportedModelError
            If the model is more than its trees, as a pipeline is, or overrides its library's prediction.
        TypeError
            If a label is not a string, bytes, a real number, a date, a time span, None or a tuple of those.
        OSError
            If `file` cannot be written.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> TreeExplainer(DecisionTreeRegressor().fit([[0], [1]], [0, 4])).save("explainer.skshap")
        """
        core, attributes = self._export_state()
        _check_savable(core.model)
        state = {
            "options": _export_options(core.options),
            "background": core.background and _export_background(core.background),
            "fit_columns": core.fit_columns and core.fit_columns._asdict(),
            "link_seed": core.link_settings and core.link_settings.seed,
            "attributes": attributes,
        }
        write_file(file, self._file_kind, core.model.paths.get_arguments(), state)

    @classmethod
    def load(
        cls,
        file: File,
        model_loader: Any = None,
        masker_loader: Any = None,
        instantiate: bool = True,
        *,
        max_bytes: int = DEFAULT_MAX_BYTES,
    ) -> Self:
        """Read an explainer that this class saved, in this or an earlier release. The model's library is not needed.

        Parameters
        ----------
        file : str, path-like or binary file
            A path, or a file that is read from its current position to its end. A file of `TreePaths.save` gives an
            explainer with the default options.
        model_loader, masker_loader : object, optional
            Accepted as in shap, and without effect.
        instantiate : bool, default=True
            Accepted as in shap. It must be True.
        max_bytes : int, default=8 * 2**30
            The maximum size of the file.

        Returns
        -------
        explainer
            An instance of this class that gives the same values, bit for bit. Its model is a `TreePaths`.

        Raises
        ------
        ValueError
            If the file is truncated, altered, larger than `max_bytes`, in a newer format, or from the other class.
        OSError
            If `file` cannot be read.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from skshap import TreeExplainer
        >>> model = DecisionTreeRegressor().fit([[0], [1]], [0, 4])
        >>> TreeExplainer(model, feature_names=["age"]).save("explainer.skshap")
        >>> TreeExplainer.load("explainer.skshap").shap_values({"age": 1})
        array([2.])
        """
        if not instantiate:
            reject_value("instantiate", "True", instantiate)

        def restore_explainer(tree_arguments: dict[str, Any], state: dict[str, Any]) -> Any:
            paths = TreePaths(**tree_arguments)
            return cls._restore_state(_restore_core(paths, state), state["attributes"]) if state else paths

        loaded = read_file(file, max_bytes, cls._file_kind, restore_explainer)
        return cls(loaded) if isinstance(loaded, TreePaths) else loaded  # type: ignore[call-arg]


def _check_savable(model: ConvertedModel) -> None:
    """Raise unless the trees alone reproduce `model`."""
    has_only_trees = (
        type(model) is ConvertedModel
        and type(model.paths) is TreePaths
        and type(model.paths.output) is OutputRules
        and all(getattr(model, item.name) is None for item in fields(model) if item.name not in _TREE_AND_CHECK_FIELDS)
    )
    if not has_only_trees:
        raise UnsupportedModelError(
            "Cannot save this explainer: its model needs its library to run, as a pipeline's steps, a meta-estimator "
            "and CatBoost's CTR splits do, and a saved file holds only trees. Pickle the explainer instead."
        )
    if model.check is not None and model.check.checks_every_row:
        raise UnsupportedModelError(
            "Cannot save this explainer: its model overrides its library's prediction, and a loaded explainer could "
            "not check the trees against that code. Pickle the explainer, or, to explain the trees without that "
            "code, save the explainer of TreePaths.from_model of the final estimator."
        )


def _restore_core(paths: TreePaths, state: dict[str, Any]) -> ExplainerCore:
    if unknown_names := state["options"].keys() - {item.name for item in fields(ExplainerOptions)}:
        raise ValueError(f"it sets the option {min(unknown_names)!r}, which this skshap lacks. Upgrade skshap.")
    return ExplainerCore(
        ConvertedModel(paths),
        ExplainerOptions(**state["options"]),
        state["background"] and _restore_background(state["background"], paths),
        state["fit_columns"] and TableColumns(**state["fit_columns"]),
        state.get("link_seed"),
    )


def _export_options(options: ExplainerOptions) -> dict[str, Any]:
    values = {item.name: getattr(options, item.name) for item in fields(options)}
    if options.background_weight is not None:
        values["background_weight"] = read_numbers(options.background_weight, "background_weight")
    return values


def _export_background(sample: BackgroundSample) -> dict[str, Any]:
    values = {item.name: getattr(sample, item.name) for item in fields(sample)}
    return values | {"rows": sample.rows.export_arrays(), "columns": sample.columns._asdict()}


def _restore_background(stored: dict[str, Any], paths: TreePaths) -> BackgroundSample:
    rows = Background.from_arrays(**stored["rows"], paths=paths)
    restored: dict[str, Any] = {"rows": rows, "columns": TableColumns(**stored["columns"])}
    return BackgroundSample(**stored | restored)


def export_table(table: Any) -> Any:
    """Return an array or None unchanged, and a CSR table as a dict of its arrays."""
    if not is_sparse(table):
        return table
    arrays = {"data": table.data, "indices": table.indices, "indptr": table.indptr}
    return {**arrays, "shape": table.shape, "is_matrix": type(table).__name__.endswith("matrix")}


def restore_table(stored: Any) -> Any:
    """Return the table for which `export_table` gave `stored`."""
    if stored is None or isinstance(stored, np.ndarray):
        return stored
    from scipy.sparse import csr_array, csr_matrix

    table_class = csr_matrix if stored["is_matrix"] else csr_array
    table = table_class((stored["data"], stored["indices"], stored["indptr"]), stored["shape"])
    table.check_format()
    return table
