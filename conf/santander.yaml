# Santander Customer Transaction Prediction (2019), or any table of its shape: 200 independent numeric columns, and a
# test set padded with synthetic rows. Put the two tables in data/santander/.
data:
  train: ../data/santander/train.csv
  test: ../data/santander/test.csv
  id: ID_code
  target: target
  padded: ["var_*"]                     # count only the test rows that are real
features:
  - count: ["var_*"]                    # whether a value repeats is what tells
model:
  kind: per_column                      # a small model for each column and its count, then a linear one
output: ../out/santander
