-- Format 3, beside changes.sql. docs/storage-format.md says what the columns hold.

CREATE TABLE head (
    history_from INTEGER NOT NULL,
    indexed_to INTEGER NOT NULL,
    swept INTEGER NOT NULL,
    history_bytes INTEGER NOT NULL,
    entries INTEGER NOT NULL DEFAULT 0,
    fields_version INTEGER NOT NULL,
    is_edited INTEGER NOT NULL DEFAULT false
) STRICT;
INSERT INTO head VALUES (1, 1, 1, 0, 0, 0, false);

CREATE TABLE IF NOT EXISTS gaps (jumped_from INTEGER NOT NULL, jumped_to INTEGER NOT NULL) STRICT;

CREATE TABLE entries (
    term INTEGER NOT NULL,
    key TEXT NOT NULL,
    until INTEGER,
    PRIMARY KEY (term, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX entries_ended ON entries (until) WHERE until IS NOT NULL;

CREATE TABLE fields (
    resource TEXT NOT NULL,
    api_version TEXT NOT NULL,
    path TEXT NOT NULL,
    complete_from INTEGER,
    PRIMARY KEY (resource, api_version, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE excerpts (
    revision INTEGER PRIMARY KEY,
    shape INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    json BLOB NOT NULL
) STRICT;

CREATE TABLE prepared (
    resource TEXT PRIMARY KEY,
    shape INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

ALTER TABLE changes ADD COLUMN author TEXT;
ALTER TABLE counts ADD COLUMN revisions INTEGER NOT NULL DEFAULT 0;
ALTER TABLE counts ADD COLUMN squares INTEGER NOT NULL DEFAULT 0;

CREATE INDEX changes_of_copies ON changes (resource) WHERE resource GLOB '*/deleted';
-- With it, a resource is compared with its count from the indexes alone.
CREATE INDEX changes_that_delete ON changes (resource) WHERE size = 0;

CREATE TABLE revisions (
    revision INTEGER PRIMARY KEY,
    resource TEXT NOT NULL,
    key TEXT NOT NULL,
    replaced_at INTEGER NOT NULL,
    deleter TEXT,
    previous INTEGER NOT NULL,
    written INTEGER NOT NULL,
    author TEXT,
    checksum INTEGER NOT NULL,
    is_difference INTEGER NOT NULL,
    object BLOB NOT NULL
) STRICT;

CREATE INDEX revisions_by_key ON revisions (resource, key);
CREATE INDEX revisions_by_age ON revisions (resource);

CREATE INDEX changes_by_encryption_key ON changes (substr(object, 1, 9)) WHERE substr(object, 1, 1) = x'00';
CREATE INDEX revisions_by_encryption_key ON revisions (substr(object, 1, 9)) WHERE substr(object, 1, 1) = x'00';

CREATE TABLE maintenance (configuration INTEGER NOT NULL, encrypted_to INTEGER NOT NULL) STRICT;
INSERT INTO maintenance VALUES (0, 0);

-- Our own connections turn triggers off, so these tell of another program's edits to what decides which row is an object.
CREATE TRIGGER change_inserted AFTER INSERT ON changes BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
CREATE TRIGGER change_deleted AFTER DELETE ON changes BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
CREATE TRIGGER change_updated AFTER UPDATE OF revision, resource, key, previous, size, base ON changes BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
CREATE TRIGGER entry_inserted AFTER INSERT ON entries BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
CREATE TRIGGER entry_deleted AFTER DELETE ON entries BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
CREATE TRIGGER entry_updated AFTER UPDATE ON entries BEGIN
    UPDATE head SET is_edited = true;
    UPDATE fields SET complete_from = NULL;
END;
