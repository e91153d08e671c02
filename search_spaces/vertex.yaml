# A Vertex AI trainer, unchanged. The `python` on your PATH needs: pip install scikit-learn cloudml-hypertune
command: python vertex_trainer.py {args}
objective: {name: mae, direction: minimize}

space:
  learning_rate: {min: 0.03, max: 0.3, log: true}
  max_leaf_nodes: [4, 8, 16, 32]

study:
  trials: 10
