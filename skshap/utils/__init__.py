"""Helpers that know nothing about trees: arrays, threads, progress and class matching."""
