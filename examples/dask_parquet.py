"""Explain a Parquet data set on a Dask cluster, and write the values as Parquet."""

import tempfile

import dask.dataframe as dd
from distributed import Client
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor

from skshap import TreeShapExplainer

if __name__ == "__main__":
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    explainer = TreeShapExplainer(HistGradientBoostingRegressor().fit(X, y))

    with tempfile.TemporaryDirectory() as directory, Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        large_table = X.sample(100_000, replace=True, ignore_index=True)
        dd.from_pandas(large_table, npartitions=8).to_parquet(f"{directory}/rows")

        explainer.transform(dd.read_parquet(f"{directory}/rows")).to_parquet(f"{directory}/values")
        print(dd.read_parquet(f"{directory}/values").head())
