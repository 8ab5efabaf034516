"""Finds a phrase in transcripts: any substring, in any letter case."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import zstandard
from django.db.models import Q, QuerySet
from django.db.models.expressions import RawSQL

from envhub.core.packing import unpack
from envhub.domain.episode import Status
from envhub.domain.errors import BadInput
from envhub.runs.models import Episode
from envhub.runs.transcripts import load_trajectory
from envhub.search.document import Document, Hit, document_of, folded, holds, searchable
from envhub.search.models import Entry
from envhub.search.passages import KINDS
from envhub.search.sieve import MayHold

MAX_PHRASE = 1000
COUNT_AHEAD = 500
FIRST_BATCH, LARGEST_BATCH = 600, 4000
TEXTS_AT_ONCE = 200


class Match(NamedTuple):
    episode: Episode
    hits: list[Hit]


class Found(NamedTuple):
    matches: list[Match]
    total: int
    exact: bool  # false where counting stopped, well past the matches that were asked for


def search(episodes: QuerySet[Episode], phrase: str, *, kind: str = "", start: int = 0, limit: int) -> Found:
    """Matches from `start` on, in the order of `episodes`."""
    enough = start + limit + COUNT_AHEAD
    ids = episodes.filter(try_count__gt=0).values_list("pk", flat=True)
    found = list(islice(matching(ids, phrase, kind), enough + 1))
    rows = Episode.objects.select_related("run").in_bulk(found[start : start + limit])
    wanted = [rows[pk] for pk in found[start : start + limit] if pk in rows]
    matches = [Match(episode, document.hits(phrase, kind)) for episode, document in documents_of(wanted)]
    return Found(matches, min(len(found), enough), exact=len(found) <= enough)


def documents_of(episodes: list[Episode]) -> Iterator[tuple[Episode, Document]]:
    entries = Entry.objects.defer("sieve").in_bulk([episode.pk for episode in episodes])
    for episode in episodes:
        if (entry := entries.get(episode.pk)) and episode.status != Status.RUNNING:
            text = zstandard.decompress(bytes(entry.text))
            yield episode, Document(text, unpack(entry.steps, list[list[int]]))
        else:
            yield episode, document_of(load_trajectory(episode))


def matching(episode_ids: Iterable[int], phrase: str, kind: str = "") -> Iterator[int]:
    """Those that hold the phrase, in the order given."""
    needle = folded(searchable(phrase).encode())
    if not needle.strip():
        raise BadInput("Give some text to search for.")
    if len(phrase) > MAX_PHRASE:
        raise BadInput(f"A search is for at most {MAX_PHRASE:,} characters, and this has {len(phrase):,}.")
    if kind and kind not in KINDS:
        raise BadInput(f"Cannot search in {kind!r}. The choices are: {', '.join(KINDS)}.")
    remaining, size = iter(episode_ids), FIRST_BATCH
    while batch := list(islice(remaining, size)):
        found = _matching_among(batch, needle, kind)
        yield from (pk for pk in batch if pk in found)
        size = min(2 * size, LARGEST_BATCH)


def _matching_among(batch: list[int], needle: bytes, kind: str) -> set[int]:
    # Django takes longer to prepare thousands of parameters than the database takes to answer.
    among = RawSQL(",".join(f"{pk:d}" for pk in batch), [])
    candidates = Entry.objects.filter(MayHold(needle), pk__in=among).values_list("pk", "text")
    found = _holding(candidates.iterator(TEXTS_AT_ONCE), needle, kind)
    for episode in Episode.objects.filter(Q(entry=None) | Q(status=Status.RUNNING), pk__in=among):
        found.discard(episode.pk)
        if holds(document_of(load_trajectory(episode)).text, needle, kind):
            found.add(episode.pk)
    return found


def _holding(entries: Iterator[tuple[int, bytes | memoryview]], needle: bytes, kind: str) -> set[int]:
    """Decompressing is half the work and releases the GIL, so one thread does it while another reads."""

    def read(share: list[tuple[int, bytes | memoryview]]) -> list[int]:
        decompress = zstandard.ZstdDecompressor().decompress
        return [pk for pk, text in share if holds(decompress(text), needle, kind)]

    found: set[int] = set()
    with ThreadPoolExecutor(1) as helper:
        while some := list(islice(entries, TEXTS_AT_ONCE)):
            other_half = helper.submit(read, some[1::2])
            found.update(read(some[::2]), other_half.result())
    return found
