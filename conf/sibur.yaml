# SIBUR Challenge (2020): are two company names one company? Put the two tables in data/sibur/.
data:
  train: ../data/sibur/train.parquet
  test: ../data/sibur/test.parquet
  target: is_duplicate
features:
  - pair: [name_1, name_2]
model:
  metric: f1                            # under 1% of the pairs match, so the threshold is chosen on validation
output: ../out/sibur
