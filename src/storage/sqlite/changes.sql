-- The tables that format 2 has too. docs/storage-format.md says what the columns hold.

-- The object comes last, so that reading another column does not walk through it.
CREATE TABLE changes (
    revision INTEGER PRIMARY KEY,
    resource TEXT NOT NULL,
    key TEXT NOT NULL,
    previous INTEGER,
    written INTEGER NOT NULL,
    size INTEGER NOT NULL,
    previous_size INTEGER NOT NULL,
    schema INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    base INTEGER,
    object BLOB
) STRICT;
CREATE INDEX changes_by_key ON changes (resource, key);

CREATE TABLE counts (
    resource TEXT PRIMARY KEY,
    objects INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE conformed (
    revision INTEGER PRIMARY KEY,
    schema INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    difference BLOB
) STRICT;
