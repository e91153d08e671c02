# An Optuna objective, unchanged. It needs: pip install xgboost optuna-integration
function: boosting.py:objective
objective: mae

study:
  trials: 30
  pruner: asha
