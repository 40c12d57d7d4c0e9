# Porto Seguro's Safe Driver Prediction (2017). Put the two files in data/porto/.
data:
  train: ../data/porto/train.csv.gz
  test: ../data/porto/test.csv.gz
  id: id
  target: target
  missing: {"ps_*": [-1]}
features:
  - across: ["ps_*"]
    stats: [missing]
  - across: ["ps_ind_*_bin"]
    stats: [sum]
  - products: [ps_car_13, ps_reg_03]    # the strongest column of the car, and that of the region
  - frequency: ["ps_*_cat"]
  - target: [ps_car_11_cat]             # the one category with a hundred values
    smoothing: 200
model:
  metric: gini
  drop: ["ps_calc_*"]                   # they say nothing of the label
output: ../out/porto
