seed: 0
steps: 150
output_dir: output
model:
  hidden_dim: 32
optimizer:
  lr: 0.01
  momentum: 0.9
