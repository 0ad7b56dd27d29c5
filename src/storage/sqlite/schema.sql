-- Format 2. docs/storage-format.md says what the columns hold.

CREATE TABLE head (
    revision INTEGER NOT NULL,
    compacted INTEGER NOT NULL,
    swept INTEGER NOT NULL,
    fields_version INTEGER NOT NULL
) STRICT;
INSERT INTO head VALUES (1, 1, 1, 0);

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

CREATE TABLE entries (
    term INTEGER NOT NULL,
    key TEXT NOT NULL,
    until INTEGER,
    PRIMARY KEY (term, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX entries_ended ON entries (until) WHERE until IS NOT NULL;

CREATE TABLE counts (
    resource TEXT PRIMARY KEY,
    objects INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE fields (
    resource TEXT NOT NULL,
    api_version TEXT NOT NULL,
    path TEXT NOT NULL,
    complete_from INTEGER,
    PRIMARY KEY (resource, api_version, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE conformed (
    revision INTEGER PRIMARY KEY,
    schema INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    difference BLOB
) STRICT;
CREATE TRIGGER remove_conformed AFTER DELETE ON changes BEGIN
    DELETE FROM conformed WHERE revision = old.revision;
END;

CREATE TABLE conformed_resources (
    resource TEXT PRIMARY KEY,
    schema INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
