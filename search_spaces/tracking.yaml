# Follow a search in MLflow and TensorBoard. It needs: pip install ".[mlflow,tensorboard]"
#   hpsearch run search_spaces/flights.yaml search_spaces/tracking.yaml
#   mlflow server --backend-store-uri sqlite:///runs/flights/mlflow.db
#   tensorboard --logdir runs/flights/tensorboard
tracking:
  mlflow: true        # or a server, such as http://127.0.0.1:5000
  tensorboard: true
