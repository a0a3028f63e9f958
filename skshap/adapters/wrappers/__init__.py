"""Pipelines, searches and frozen estimators around a tree model."""
