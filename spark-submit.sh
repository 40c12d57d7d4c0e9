#!/usr/bin/env bash
# Runs a keyfold command on Spark: ./spark-submit.sh COMMAND JOB [spark-submit's options]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() { echo "Error: $*" >&2; exit 2; }

commands=$(cd "$here/jobs" && echo *.py | sed 's/\.py//g')
[[ $# -ge 2 && -f "$here/jobs/$1.py" ]] ||
  fail "usage: $0 COMMAND JOB [spark-submit's options], where COMMAND is one of: $commands"
command=$1
own=("$2")
spark=()
shift 2
for word in "$@"; do
  case $word in
    --json) own+=("$word") ;;
    *) spark+=("$word") ;;
  esac
done

command -v "${JAVA_HOME:+$JAVA_HOME/bin/}java" >/dev/null ||
  fail "Spark needs Java 17 or later, and none was found. Install it, or set JAVA_HOME."

# The active environment comes first, then the one that make created.
[[ -n ${VIRTUAL_ENV:-} || ! -d $here/.venv ]] || PATH=$here/.venv/bin:$PATH
submit=${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit
command -v "$submit" >/dev/null || fail "spark-submit was not found. Run 'make env', or set SPARK_HOME."
export PYSPARK_PYTHON=${PYSPARK_PYTHON:-$(command -v python3)}
export PYTHONPATH=$here/lib${PYTHONPATH:+:$PYTHONPATH}

exec "$submit" ${spark[@]+"${spark[@]}"} "$here/jobs/$command.py" "${own[@]}"
