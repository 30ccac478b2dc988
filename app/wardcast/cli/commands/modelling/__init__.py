"""Commands for analysts: build, judge and question models."""
