"""What known rows mean for a command: which rows count, which are new to the job, and which may not be scored."""

from collections.abc import Sequence

from keyfold.config.tables import Role, place_of
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.identity.known_rows import Chunks, KnownRows, either, skip, without
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.source import OWN_TABLE
from keyfold.errors import InputValueError
from keyfold.io.lakes.snapshot import Lineage
from keyfold.io.sources import APPENDED
from keyfold.store.catalog import Chunk, of_role
from keyfold.store.listing import Listing
from keyfold.store.snapshots import SnapshotFile

SCORING_REMEDY = "`keyfold backfill` writes the job's own rows, with honest predictions."
_REMEDY_WITHOUT_LABELS = "`keyfold backfill` writes them with their features, and `keyfold lookup` takes any rows."


def count_once(known: KnownRows, table: Role, listing: Listing) -> Marked:
    """Skips the added rows that another delivery stands for. Returns the held rows that an added one supersedes."""
    role = "train" if table == OWN_TABLE else table
    held, added = of_role(role, listing.held), of_role(role, listing.added)
    if table == OWN_TABLE and any(isinstance(chunk.source, SnapshotFile) for chunk in listing.added):
        return {}  # Each is made once, and a cut-off's test rows leave as its labelled ones come.
    if known.columns.id:
        repeated = known.outranked(held, added, "data" if table == OWN_TABLE else place_of(role))
    else:
        repeated = known.copies(held, added, with_labels=True, among_new=True)
    superseded = _skip_added(repeated, listing)
    if table != OWN_TABLE:
        return superseded
    if not known.columns.id:  # A lake table's log says which rows exist.
        files = [chunk for chunk in added if not chunk.snapshot]
        refuse(known.training_rows(held, files, any_will_do=True), known, "Deliver each row once.")
    superseded |= _skip_added(_repeated_test_rows(known, listing), listing)
    labelled = _labelled_test_rows(known, without(held, superseded), added, listing)
    return either(superseded, _skip_added(labelled, listing))


def _skip_added(marked: Marked, listing: Listing) -> Marked:
    """Returns the marks of the chunks that are held."""
    added = set(listing.added)
    skip({chunk: rows for chunk, rows in marked.items() if chunk in added})
    return {chunk: rows for chunk, rows in marked.items() if chunk not in added}


def _repeated_test_rows(known: KnownRows, listing: Listing) -> Marked:
    tests, added = of_role("test", listing.chunks), of_role("test", listing.added)
    if not (added and known.columns.id):
        return known.copies(of_role("test", listing.held), added, with_labels=False, among_new=True)
    # Two deliveries of a test row may differ. The first in the listing holds, as it does in a full build.
    earlier, later = tests[: (first := tests.index(added[0]))], tests[first:]
    if known.columns.version:
        return known.outranked(earlier, later, None)
    return known.among(earlier, later, among_new=True)


def _labelled_test_rows(known: KnownRows, held: Chunks, added: Chunks, listing: Listing) -> Marked:
    """A test row that comes again with its label is a training row alone. The other way round it is refused."""
    tests, remedy = of_role("test", listing.added), "Take them out of `data.test`."
    labelled = known.stood_for(of_role("test", listing.held), added)
    may_be_rewritten = any(chunk.skipped for chunk in of_role("test", listing.removed))
    if may_be_rewritten:
        return labelled | known.among([*held, *added], tests)
    # A frame cannot be taken out of the inputs, so in a build too its row gives way to one that was appended.
    if any(chunk.is_frame and chunk.name.startswith(APPENDED) for chunk in added):
        labelled |= known.among(added, [chunk for chunk in tests if chunk.is_frame])
    unlabelled = without(tests, labelled)
    may_come_together = bool(listing.held and known.columns.id)  # As after a missed night.
    refuse(
        known.training_rows(held if may_come_together else [*held, *added], unlabelled, any_will_do=True), known, remedy
    )
    return labelled | (known.among(added, tests) if may_come_together else {})


def came_before(known: KnownRows, listing: Listing, held: Chunks, gone: Chunks = ()) -> Marked:
    """The added rows that are not new to the job, though they may have other values now.

    `held` are the chunks to look in, and `gone` those that left the inputs before the `listing`'s did.
    """
    added = [chunk for chunk in listing.added if chunk.role in ("train", "test")]
    removed = [chunk for chunk in listing.removed if chunk.role in ("train", "test")]
    # A lake table never writes to a file again, so one that has changed has only lost rows or columns.
    marked = {chunk: counted_rows(chunk) for chunk in added if chunk.snapshot and chunk in listing.earlier}
    added = [chunk for chunk in added if chunk not in marked]
    trains, tests = of_role("train", added), of_role("test", added)
    if known.columns.id:
        earlier = [*held, *removed, *gone]
        return either(
            marked,
            known.with_known_ids(of_role("train", earlier), trains),
            known.among(of_role("test", earlier), added),
            known.among(of_role("train", [*removed, *gone]), tests),
            known.rewritten(of_role("test", removed), tests),
        )
    return either(
        marked,
        known.copies(of_role("train", held), trains, with_labels=True),
        known.copies(of_role("test", held), tests, with_labels=False),
        known.among(of_role("test", held), trains),
        known.rewritten(removed, added),
        known.returned(gone, added),
        known.rewritten([*removed, *gone], [chunk for chunk in added if gone and chunk.lineage is Lineage.RESTORED]),
    )


def counted_already(known: KnownRows, held: Chunks, asking: Chunks, remedy: str, tests_count: bool) -> Marked:
    """Of rows to score, those that the state holds or that their batch repeats. Training rows are refused."""
    refuse(known.training_rows(of_role("train", held), asking, any_will_do=True), known, remedy)
    return known.among(of_role("test", held), asking, among_new=True) if tests_count else {}


def refuse(training_rows: Marked, known: KnownRows, remedy: str) -> None:
    for chunk in training_rows:
        raise refusal(str(chunk), known, remedy)


def refusal(called: str, known: KnownRows, remedy: str) -> InputValueError:
    alike = "" if known.columns.id else " If they are new rows that look the same, give the job an `id`."
    harm = "whose labels are in the state, so its scores would leak"
    if not known.has_labels:
        harm = "which are in the state already, so they would count twice"
        remedy = _REMEDY_WITHOUT_LABELS if remedy == SCORING_REMEDY else remedy
    return InputValueError(f"{called} holds training rows, {harm}. {remedy}{alike}")


def with_rows(chunks: Sequence[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if counted_rows(chunk)]
