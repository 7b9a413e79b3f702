"""URLs, titles and search phrases, each a function of an id."""

import random
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.draws import Integers, hashed, skewed, uniform

VOCABULARY_SIZE = 50_000
# The most frequent words, in order. Invented ones make up the long tail.
COMMON_WORDS = (
    "the best new how free online review price guide home sale top news video buy world city "
    "music game recipe weather school health travel phone garden market movie house water "
    "family summer winter coffee camera bicycle kitchen ticket hotel flight football history "
    "science laptop repair course doctor museum island wedding mortgage telescope café über "
    "niño погода новости 東京 天気"
)
SECTIONS = "news catalog video forum blog search product help sport account gallery checkout"
DOMAINS = "com org net de io co.uk com.br jp fr in"
CHANNELS = "newsletter social partner banner affiliate push"


def choose(choices: str, ids: Integers, salt: int) -> pa.Array:
    """Pick one of the space-separated choices for each id, earlier ones more often."""
    values = choices.split()
    return pa.array(values).take(skewed(uniform(ids, salt), len(values)))


def only_where(condition: np.ndarray, values: pa.Array, otherwise: str | None = None) -> pa.Array:
    return pc.if_else(condition, values, pa.scalar(otherwise, pa.string()))


def urls(sites: Integers, pages: Integers) -> pa.Array:
    tracking = _join("?utm_source=", choose(CHANNELS, pages, 1), "&ref=", _digits(pages, 2, 10**9))
    return _join(
        "https://www.",
        _site_names(sites),
        ".",
        choose(DOMAINS, sites, 3),
        "/",
        choose(SECTIONS, pages, 4),
        "/",
        _words(pages, "-", fewest=2, most=5),
        "/",
        _digits(pages, 5, 10**7),
        only_where(uniform(pages, 6) < 0.3, tracking, ""),
    )


def titles(sites: Integers, pages: Integers) -> pa.Array:
    """Return titles that begin with the words in their pages' URLs."""
    # Commas and quotes make the engines' CSV parsers work.
    ending = pa.array([" | ", " - ", ", from ", ' "live" at '])
    return _join(
        pc.utf8_capitalize(_words(pages, " ", fewest=4, most=11)),
        ending.take(skewed(uniform(pages, 7), len(ending), 2.0)),
        _site_names(sites),
    )


def search_phrases(ids: Integers) -> pa.Array:
    return _words(ids, " ", fewest=2, most=8)


@cache
def _vocabulary() -> pa.Array:
    generator = random.Random(0)
    onsets = "b c d f g h j k l m n p r s t v w z br ch cl dr fl gr pl pr sh st th tr"
    rhymes = "a e i o u a e i o an ar en er es in ing ion is on or ou um"
    syllables = [onset + rhyme for onset in onsets.split() for rhyme in rhymes.split()]
    words = dict.fromkeys(COMMON_WORDS.split())
    while len(words) < VOCABULARY_SIZE:
        words["".join(generator.choices(syllables, k=generator.choice((2, 2, 3))))] = None
    return pa.array(list(words))


def _words(ids: Integers, separator: str, fewest: int, most: int) -> pa.Array:
    lengths = fewest + hashed(ids, 8) % (most - fewest + 1)
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    ranks = skewed(uniform(np.repeat(hashed(ids, 9), lengths) ^ positions, 10), VOCABULARY_SIZE)
    phrases = pa.ListArray.from_arrays(offsets.astype(np.int32), _vocabulary().take(ranks))
    return pc.binary_join(phrases, separator)


def _site_names(sites: Integers) -> pa.Array:
    return _vocabulary().take(VOCABULARY_SIZE - 1 - sites)


def _digits(ids: Integers, salt: int, limit: int) -> pa.Array:
    return pa.array(hashed(ids, salt) % limit).cast(pa.string())


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
