# The second trial waits at the first rung. It goes on once four worse ones have come.
command: python train.py --rate {rate} --out {trial_dir}
objective: {name: val_loss, direction: minimize}
space:
  rate: {min: 0.3, max: 1}
training: {epochs: 6}
study:
  trials: 3
  workers: 1
  pruner: {name: asha, pause: true}
  start_with: [{rate: 0.4}, {rate: 0.5}, {rate: 0.6}, {rate: 0.7}, {rate: 0.8}, {rate: 0.9}]
