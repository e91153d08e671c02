# A program in any language. It takes parameters as arguments, and prints "epoch=3 mae=14.2".
command: perl regression.pl {args} --out {trial_dir}
objective: mae

space:
  rate: {min: 1e-4, max: 1e-2, log: true}
  loss:
    squared: {}
    huber:
      delta: {min: 5, max: 40}

study:
  trials: 20
