defaults:
  - optimizer: adamw
  - _self_

seed: 0
model:
  width: 32
data:
  batch_size: 64
trainer:
  max_epochs: 4
  log_every_n_steps: 5
