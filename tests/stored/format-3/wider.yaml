data:
  train: days
  id: id
  target: y
  time: t
  time_zone: UTC
  join: {table: fees.csv, key: fee}
  labels: {from: reports, default: 0, final_after: 5d}
tables:
  reports: {path: reports, time: at, derive: {y: 1}}
  tickets: {path: tickets, time: day}
folds: {count: 2}
features:
  - {target: card}
  - {target: band, window: past}
  - {aggregate: amount, by: card, stats: [sum, max]}
  - {count: card, from: tickets}
  - {count: card, window: 7d}
model: {max_rounds: 3, params: {min_data_in_leaf: 5, num_leaves: 4}}
engine: {buckets: 1}
output: out
