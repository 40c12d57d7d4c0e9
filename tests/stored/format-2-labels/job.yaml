data: {train: days, id: id, target: y, time: t, labels: {from: reports, default: 0, final_after: 5d}}
tables:
  reports: {path: reports, time: at, derive: {y: 1}}
  tickets: {path: tickets, time: day}
  cards: {path: cards}
folds: {count: 2}
features:
  - {target: card, window: [7d, past], stats: [mean, sum]}
  - {aggregate: amount, by: card, stats: [sum, max]}
  - {previous: [amount, fee], by: card, lag: [1, 2]}
  - {count: card, from: [tickets, cards]}
  - {count: amount_previous_by_card}
model: {max_rounds: 3, params: {min_data_in_leaf: 5, num_leaves: 4}}
engine: {buckets: 1}
output: out
