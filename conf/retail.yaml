# Will a customer of an online shop buy nothing in the next 30 days? The invoice lines are those of Chen, Sain and Guo
# (2012), from the UCI repository. Put them in data/retail/tables/.
data:
  snapshots:                            # a row for each customer on the first of each month
    key: customer
    from: bought
    start: 2011-03-01
    end: 2011-08-01                     # later months are held out; without this, the cut-offs follow the sales
    every: month
    active: 180d                        # who has bought something within this time
    horizon: 30d
    label: count(*) = 0
tables:
  bought:
    path: ../data/retail/tables/lines.parquet
    time: time
    where: cancelled = 0
    derive: {day: cast(time as date)}
  returned: {path: ../data/retail/tables/lines.parquet, time: time, where: cancelled = 1}
features:
  - since: customer                     # recency: the time since the last purchase, and since the first
    from: bought
  - nunique: [day, product]             # frequency
    by: customer
    from: bought
    window: [30d, 90d, past]
  - aggregate: amount                   # money
    by: customer
    from: [bought, returned]
    stats: sum
    half_life: [30d, 180d]
model:
  drop: [customer]
output: ../out/retail
