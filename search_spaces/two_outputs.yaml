# A model with two outputs, ranked by a metric that it logs, and trained on two ranks that share each batch:
#   hpsearch run two_outputs.yaml --ray local
# Or run it without --ray on two hosts, each with its TF_CONFIG. With neither, it trains on this one.
data:
  loader: two_outputs.py:load

model: two_outputs.py:build
objective: {name: val_frequency_mae, direction: minimize}

space:
  batch_size: 128  # of both ranks together

training:
  distribute_strategy: multi
  epochs: 10

study:
  trials: 4

ray:
  ranks: 2
  cpus: 1
  gpus: 0
