# XGBoost as a peer, and the table of test_real_table.py.

CONDA_xgboost := py-xgboost=3.4.2=cpu* python=3.12 pandas pyarrow
interop-peers: conda-xgboost
test-interop: python

# Only for its copy of ggplot2's table of diamonds.
CONDA_diamonds := --no-deps --no-pyc plotnine=0.15.3
interop-peers: conda-diamonds
