"""`pair` as a loop over rapidfuzz and sets. It knows only the legal forms and countries that the case uses."""

import math
import re
from collections import Counter

import pandas as pd
from anyascii import anyascii
from rapidfuzz import fuzz
from rapidfuzz.distance import JaroWinkler, Levenshtein, Prefix

from benchmarks.peers.with_pandas import read, write

NOISE = {"ltd", "inc", "gmbh", "co", "india"}
WORD, ASIDE = re.compile("[a-z0-9]+"), re.compile(r"\(.*?\)")
MEASURES = (
    "raw_edits raw_similarity full_similarity edits similarity jaro_winkler token_set common_prefix shared_words "
    "differing_words word_overlap shared_weight differing_weight weight_overlap weight_contained rarest_shared "
    "rarest_differing first_word_weight"
)


def features(job_file: str, out: str) -> None:
    rows = read(job_file)
    plain = {name: anyascii(name).lower() for name in pd.concat([rows["a"], rows["b"]]).unique()}
    cores = {name: [w for w in WORD.findall(ASIDE.sub("", text)) if w not in NOISE] for name, text in plain.items()}
    distinct = set(map(tuple, cores.values()))
    counts = Counter(word for core in distinct for word in set(core))
    rarity = {word: math.log(1 + len(distinct) / count) for word, count in counts.items()}
    frequent = {word for word, count in counts.items() if count >= 20 and count > 0.005 * len(distinct)}
    forms = {}
    for name, core in cores.items():
        key = [word for word in core if word not in frequent] or core
        forms[name] = " ".join(WORD.findall(plain[name])), set(core), " ".join(key), set(key), key[0]

    def measure(a: str, b: str) -> tuple[float, ...]:
        (full_a, core_a, key_a, set_a, first_a), (full_b, core_b, key_b, set_b, first_b) = forms[a], forms[b]
        raw_edits, edits = Levenshtein.distance(a, b), Levenshtein.distance(key_a, key_b)
        both, only_a, only_b = ([rarity[w] for w in own] for own in (core_a & core_b, core_a - core_b, core_b - core_a))
        shared, own_a, own_b, same, other = sum(both), sum(only_a), sum(only_b), len(set_a & set_b), len(set_a ^ set_b)
        return (
            raw_edits,
            1 - raw_edits / max(len(a), len(b)),
            Levenshtein.normalized_similarity(full_a, full_b),
            edits,
            1 - edits / max(len(key_a), len(key_b)),
            JaroWinkler.similarity(key_a, key_b),
            fuzz.token_set_ratio(key_a, key_b) / 100,
            Prefix.similarity(key_a, key_b),
            same,
            other,
            same / (same + other),
            shared,
            own_a + own_b,
            shared / (shared + own_a + own_b),
            shared / (shared + min(own_a, own_b)),
            max(both, default=0),
            min(max(only_a, default=0), max(only_b, default=0)),
            rarity[first_a] if first_a == first_b else 0,
        )

    parts = (rows[start : start + 100_000] for start in range(0, len(rows), 100_000))
    made = [pd.DataFrame(map(measure, p["a"].tolist(), p["b"].tolist()), p.index, MEASURES.split()) for p in parts]
    write(rows, pd.concat(made).add_prefix("a_b_"), out)
