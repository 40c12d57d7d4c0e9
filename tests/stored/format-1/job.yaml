data: {train: days, id: id, target: y, time: t}
keys: {visit: [shop, amount]}
folds: {count: 3}
features:
  - frequency: [card, visit]
  - {aggregate: amount, by: card, stats: [std, max, median]}
  - {nunique: shop, by: card}
  - target: card
  - {target: card, window: 1d}
  - {previous: shop, by: card}
  - code: shop
  - scale: amount
model: {max_rounds: 3, params: {min_data_in_leaf: 5, num_leaves: 4}}
engine: {buckets: 2}
output: out
