"""Short stable names for things that users named, or that have no name."""

import hashlib
import json


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]
