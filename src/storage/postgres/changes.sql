-- The tables that format 2 has too. docs/storage-format.md says what the columns hold.

CREATE TABLE kube_delegate_changes (
    revision bigint PRIMARY KEY,
    resource text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    previous bigint,
    written bigint NOT NULL,
    size bigint NOT NULL,
    previous_size bigint NOT NULL,
    schema bigint NOT NULL,
    checksum bigint NOT NULL,
    base bigint,
    object bytea
);
-- What is large is compressed already.
ALTER TABLE kube_delegate_changes ALTER object SET STORAGE EXTERNAL;
-- Negated, so that no plan can look for a key's last change by walking the primary key.
CREATE INDEX kube_delegate_changes_by_key ON kube_delegate_changes (resource, key, (-revision));

CREATE TABLE kube_delegate_conformed (
    revision bigint PRIMARY KEY,
    schema bigint NOT NULL,
    checksum bigint NOT NULL,
    difference bytea
);

CREATE TABLE kube_delegate_counts (
    resource text PRIMARY KEY,
    objects bigint NOT NULL,
    bytes bigint NOT NULL
);
