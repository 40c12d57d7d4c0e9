# Allstate Claim Prediction Challenge (2011). Put the two files in data/allstate/.
data:
  train: ../data/allstate/train.csv.gz
  test: ../data/allstate/test.csv.gz
  id: Row_ID
  target: Claim_Amount
  missing: ["?"]
derive:
  age: Calendar_Year - Model_Year
folds: {kind: group, by: Household_ID}  # a household's vehicles and years stay in one fold
features:
  - frequency: ["Blind_*"]
  - target: ["Blind_*"]                 # make, model and submodel
    smoothing: 200
  - across: ["Cat*"]
    stats: [missing]
  - across: ["NVVar*"]
    stats: [sum, max]
  - pca: ["Var*"]                       # eight measures of the vehicle that mostly move together
    components: 3
model:
  drop: [Household_ID, Blind_Model, Blind_Submodel]
output: ../out/allstate
