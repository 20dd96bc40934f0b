"""Warploom's benchmarks; docs/performance.md gives their method and their figures."""
