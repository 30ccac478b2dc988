"""The regressions that several read-outs are built from: Bayesian logistic, and isotonic."""
