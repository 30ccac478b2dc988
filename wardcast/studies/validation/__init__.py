"""The parts of `validate.py`: what a model is compared with, the figures beyond accuracy, and the results."""
