"""`pair`: how alike two names are.

`spelling` and `lexicon` normalise a name, `operator` has the engine count its words, and `measures` compares.
"""

from collections.abc import Iterator

import pyarrow as pa

from keyfold.config.pair import PairSpec
from keyfold.features.pair.measures import BRAND_MEASURES, MEASURES
from keyfold.features.pair.operator import Likeness, Pairing
from keyfold.features.pair.spelling import spelled
from keyfold.features.resolver import NAME_IT, Resolver
from keyfold.io.types import describe


def expand(spec: PairSpec, resolver: Resolver) -> Iterator[Likeness]:
    if not all([_holds_names(column, resolver) for column in spec.pair]):  # noqa: C419 - each reports its own fault
        return
    brands = _phrases("brands", spec.brands, resolver)
    protected = {
        word for phrase in (*_phrases("protected", spec.protected, resolver), *brands) for word in phrase.split()
    }
    stop_words = _phrases("stop_words", spec.stop_words, resolver)
    pairing = Pairing(tuple(sorted(spec.pair)), stop_words, tuple(sorted(protected)), spec.frequent, brands)
    prefix = spec.name or "_".join(spec.pair)
    features = [
        Likeness(f"{prefix}_{measure}", pairing, measure)
        for measure in (*MEASURES, *(BRAND_MEASURES if brands else ()))
    ]
    if resolver.is_free(features[0].name, NAME_IT):
        yield from features


def _holds_names(column: str, resolver: Resolver) -> bool:
    if not resolver.is_column("pair", column):
        return False
    type_ = resolver.types[column]
    if not (fits := pa.types.is_string(type_) or pa.types.is_integer(type_) or pa.types.is_null(type_)):
        resolver.fault("pair", f'"{column}" must hold text but is {describe(type_)}. Derive text from it.')
    return fits


def _phrases(setting: str, given: list[str], resolver: Resolver) -> tuple[str, ...]:
    """As names are spelled, so that "L'Oréal" finds "LOREAL"."""
    phrases = spelled(given)
    if "" in phrases:
        resolver.fault(
            setting, f'"{given[phrases.index("")]}" has no letter or digit, so no name can hold it. Remove it.'
        )
    return tuple(sorted(set(filter(None, phrases))))
