# Route a support ticket by its free text and two ordinary columns. tickets.csv is made up, from templates.
data:
  train: tickets.csv
  label: team
  validation: 0.2
  test: 0.2
  features: {text: [message], rest: infer}  # `message` would be inferred too
objective: accuracy
study:
  timeout: 2m
