# A script under the default methods, on a conditional space.
command: python train.py {args} --out {trial_dir}
objective: {name: val_loss, direction: minimize}
space:
  rate: {min: 1e-3, max: 1, log: true}
  kind: {flat: {}, deep: {depth: {min: 1, max: 4}}}
study: {trials: 8, workers: 1}
