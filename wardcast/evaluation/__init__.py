"""Statistics that judge predicted risks against outcomes. They take arrays, and know nothing of models or stores.

- `performance` and `survival`: discrimination and calibration, without and with censored follow-up.
- `fit_check`: whether cross-validated risks are better than chance, and calibrated.
- `alerts`: how many alerts a threshold would raise, and how many cases it would catch.
- `drift`: a sequential test that risks are still calibrated.
- `gate`: whether a newly fitted model version should replace the one in service.
- `cox` and `logistic`: the regressions that these need, as do the simple models that a study compares with.
"""
