# Will a flight from New York arrive over 15 minutes late? `make demo` writes the tables and runs this.
data:
  train: ../../data/flights/train.parquet
  test: ../../data/flights/test.parquet
  id: id
  target: late
  time: departure                       # so validation runs forward in time
  label_delay: 6h                       # nobody knows a flight's fate before then
keys:
  desk: [origin, carrier]
  route: [origin, dest]
  service: [carrier, flight]
features:
  - target: [origin, dest, carrier, desk]   # how late have these been of late?
    window: [3h, 1d, 7d]
  - target: [route, service]
    window: [14d, past]
  - count: [origin, desk]               # how crowded is the timetable?
    window: 1h
  - since: [tailnum]                    # how long has the aircraft had to come back?
    of: previous
model:
  drop: [flight, tailnum]
output: ../../out/flights
