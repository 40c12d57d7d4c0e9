"""`pair` in plain Python, for names made of the few words that are listed here."""

import math
import re
from collections import Counter

NOISE = {"ltd", "inc", "gmbh", "the", "of", "india", "germany"}


def edits(a, b):
    above = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i]
        for j, y in enumerate(b):
            row.append(min(row[j] + 1, above[j + 1] + 1, above[j] + (x != y)))
        above = row
    return above[-1]


def common_prefix(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def jaro_winkler(a, b):
    reach, taken, matched = max(max(len(a), len(b)) // 2 - 1, 0), [], []
    for i, x in enumerate(a):
        if free := [j for j, y in enumerate(b) if y == x and abs(i - j) <= reach and j not in taken]:
            taken.append(free[0])
            matched.append(x)
    if not (m := len(matched)):
        return 0
    swaps = sum(x != b[j] for x, j in zip(matched, sorted(taken), strict=True)) // 2
    jaro = (m / len(a) + m / len(b) + (m - swaps) / m) / 3
    return jaro + min(common_prefix(a, b), 4) * 0.1 * (1 - jaro) if jaro > 0.7 else jaro


def _in_common(a, b):
    """Twice the longest common subsequence, over both lengths."""
    above = [0] * (len(b) + 1)
    for x in a:
        row = [0]
        for j, y in enumerate(b):
            row.append(above[j] + 1 if x == y else max(row[j], above[j + 1]))
        above = row
    return 2 * above[-1] / (len(a) + len(b))


def token_set(a, b):
    shared, first, second = (" ".join([*sorted(a & b), *sorted(own)]) for own in (set(), a - b, b - a))
    return max(_in_common(first, second), _in_common(shared, first), _in_common(shared, second))


def _words(name):
    return re.findall("[a-z0-9]+", name.lower())


def _core(name, protected):
    outside = re.sub(r"\(.*?\)", lambda aside: " ".join(w for w in _words(aside[0]) if w in protected), name)
    return [word for word in _words(outside) if word not in NOISE - protected] or _words(name)


def _hits(words, brands, edits_allowed):
    return {
        brand
        for brand in brands
        for start in range(len(words) - brand.count(" "))
        if edits(" ".join(words[start : start + len(brand.split())]), brand) <= edits_allowed(brand)
    }


def features(pairs, others=(), frequent=0.005, protected=(), brands=()):
    """Each pair's measures, or None, with words counted over `pairs` and `others`."""
    protected = {*protected, *" ".join(brands).split()}
    cores = {tuple(_core(name, protected)) for pair in (*pairs, *others) for name in pair if name and name.strip()}
    counts = Counter(word for core in cores for word in set(core))
    rarity = {word: math.log(1 + len(cores) / count) for word, count in counts.items()}
    common = {word for word, count in counts.items() if count >= 20 and count > frequent * len(cores)} - protected

    def measure(x, y):
        cores = [_core(name, protected) for name in (x, y)]
        keys = [[word for word in core if word not in common] or core for core in cores]
        (a, b), (c, d), (p, q) = map(set, keys), map(set, cores), map(" ".join, keys)
        full = [" ".join(_words(name)) for name in (x, y)]
        both, only_c, only_d = ([rarity[word] for word in own] for own in (c & d, c - d, d - c))
        found = {
            "raw_edits": edits(x, y),
            "raw_similarity": 1 - edits(x, y) / max(len(x), len(y)),
            "full_similarity": 1 - edits(*full) / max(map(len, full)),
            "edits": edits(p, q),
            "similarity": 1 - edits(p, q) / max(len(p), len(q)),
            "jaro_winkler": jaro_winkler(p, q),
            "token_set": token_set(a, b),
            "common_prefix": common_prefix(p, q),
            "shared_words": len(a & b),
            "differing_words": len(a ^ b),
            "word_overlap": len(a & b) / len(a | b),
            "shared_weight": sum(both),
            "differing_weight": sum(only_c + only_d),
            "weight_overlap": sum(both) / sum(both + only_c + only_d),
            "weight_contained": sum(both) / min(sum(both + only_c), sum(both + only_d)),
            "rarest_shared": max(both, default=0),
            "rarest_differing": min(max(only_c, default=0), max(only_d, default=0)),
            "first_word_weight": rarity[keys[0][0]] if keys[0][0] == keys[1][0] else 0,
        }
        for kind, allowed in (
            {"brands": lambda _: 0, "near_brands": lambda own: len(own) // 5}.items() if brands else ()
        ):
            first, second = (_hits(_words(name), brands, allowed) for name in (x, y))
            found |= {f"shared_{kind}": len(first & second), f"differing_{kind}": len(first ^ second)}
        return found

    return [measure(x, y) if x and y and x.strip() and y.strip() else None for x, y in pairs]
