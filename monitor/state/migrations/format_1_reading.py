"""Format 1's positions in topics, and the rows that an exporter's merger held."""

from monitor.events import Snapshot
from monitor.saved import flatten


def migrate_topic(old: Snapshot) -> Snapshot:
    """To `SavedFeed`. Format 1 did not record the cluster."""
    new = {"gaps": old["gaps"], "skipped": old["skipped"]}
    if "offsets" not in old:
        return new | {"position": None}
    return new | {
        "position/topic_id": old["topic_id"],
        "position/offsets": {str(partition): offset for partition, offset in old["offsets"]},
        "position/epochs": {str(partition): epoch for partition, epoch in old["epochs"]},
        "position/cluster_id": None,
        "position/bookmarks": {},
    }


def migrate_merger(old: Snapshot) -> Snapshot:
    """To `SavedMerger`."""
    held = {serial: old[f"held/{serial}"] for serial, _ in old["released"]}
    return flatten(
        {
            "reached": old["until"],
            "in_backlog": old["in_backlog"],
            "held": held,
            "released": dict(old["released"]),
        }
    )
