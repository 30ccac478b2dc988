"""The parts of `fit.py`: its templates, its threads, its checks and their report, and the choice of a read-out."""
