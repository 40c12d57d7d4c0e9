"""Finds the table of labels under another name, where a feature or a join would show each row its own label."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.io.sources import SourceFile
from keyfold.store.listing import Sources, content_digest


def refuse_labels_elsewhere(job_file: JobFile, sources: Sources, identity_of: Callable[[SourceFile], object]) -> None:
    """By its files, since a path has many spellings. Under the very same path it is refused where it is used."""
    job, files = job_file.job, defaultdict[Role, list[SourceFile]](list)
    if not job.data.label_table or (name := job.data.label_table.table) not in job.tables:
        return
    for role, file in sources:
        files[role].append(file)
    labels, tables = files.get(job.table_role(name) or "", []), job.other_tables()
    identities = set(map(identity_of, labels))
    for role, others in files.items():
        has_same_path = role in tables and tables[role].path == job.tables[name].path
        if role in OWN_ROLES or has_same_path or not labels:
            continue
        if not identities.isdisjoint(map(identity_of, others)) or _are_copies(labels, others):
            job_file.faults.add(
                place_of(role),
                f'this holds the labels, as "{name}" does, and those may not feed a feature. Use "target:" for them.',
            )


def _are_copies(labels: Sequence[SourceFile], others: Sequence[SourceFile]) -> bool:
    """Whether every one of the others is. Two tables may well have one equal file, such as an empty one."""
    if any(file.table is not None for file in (*labels, *others)):
        tables = [file.table for file in labels if file.table is not None]
        return all(file.table is not None and any(map(file.table.equals, tables)) for file in others)
    sizes = {file.size for file in others}
    alike = [file for file in labels if file.size in sizes]
    have_their_sizes = sizes == {file.size for file in alike}
    return have_their_sizes and {*map(content_digest, others)} <= {*map(content_digest, alike)}
