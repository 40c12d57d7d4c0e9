import pyarrow as pa
import pyarrow.parquet as pq

from tests.oracles import STATS


def features(rows, request, spark, folder):
    path = folder / "oracle.parquet"
    pq.write_table(rows.append_column("place", pa.array(range(len(rows)))), path)
    columns, m = {}, float(request.smoothing)
    for name, members in request.keys.items():
        key = f"over (partition by {', '.join(members)})"
        columns[f"{name}_count"] = f"count(*) {key}"
        columns[f"{name}_freq"] = f"count(*) {key} / count(*) over ()"
        columns |= {f"{x}_{stat}_by_{name}": f"{stat}({x}) {key}" for x in request.numbers for stat in STATS}
        columns |= {f"{x}_nunique_by_{name}": f"size(collect_set({x}) {key})" for x in request.distinct}
        prior = f"{_in_other_folds('sum', [])} / {_in_other_folds('count', [])}"
        total, count = _in_other_folds("sum", members), _in_other_folds("count", members)
        columns[f"{name}_target"] = f"coalesce(try_divide({total} + {m} * {prior}, {count} + {m}), {prior})"
    selected = [f"double({sql}) as {name}" for name, sql in columns.items()]
    found = sorted(spark.read.parquet(str(path)).selectExpr("place", *selected).collect())
    return {name: [row[name] for row in found] for name in columns}


def _in_other_folds(function, members):
    def over(columns):
        return f"coalesce({function}(y) over (partition by {', '.join(columns) or 'null'}), 0)"

    return f"({over(members)} - {over([*members, 'fold'])})"
