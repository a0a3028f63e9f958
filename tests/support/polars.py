"""Conversions that skip their test where polars is not installed."""

import pytest


def convert_to_polars(frame):
    return pytest.importorskip("polars").from_pandas(frame)


def create_polars_series(values):
    return pytest.importorskip("polars").Series(values)
