#!/usr/bin/env bash
# Runs a keyfold command on Spark: ./spark-submit.sh COMMAND JOB [keyfold's options] [spark-submit's options]
# The work is done by lib/keyfold/submit.py; docs/cluster.md is the manual.
set -euo pipefail
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

# The active environment comes first, then the one that make created.
python=python3
[[ ! -x $here/.venv/bin/python ]] || python=$here/.venv/bin/python
[[ -z ${VIRTUAL_ENV:-} ]] || python=$VIRTUAL_ENV/bin/python
python=${PYSPARK_DRIVER_PYTHON:-$python}

if ! "$python" -P -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("pyarrow"))' 2>/dev/null; then
  echo "Error: $python is not Python 3.11 or later with keyfold's dependencies. Run 'make env'." >&2
  exit 2
fi
export PYTHONPATH=$here/lib${PYTHONPATH:+:$PYTHONPATH}
exec "$python" -P -m keyfold.submit "$here/jobs" "$@"
