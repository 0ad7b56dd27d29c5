-- Format 2. docs/storage-format.md says what the columns hold.
-- pg_dump fills tables in the order of their names, so the head comes last, and is empty until the rest is whole.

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

CREATE TABLE kube_delegate_compaction (
    is_only boolean PRIMARY KEY CHECK (is_only),
    compacted bigint NOT NULL,
    swept bigint NOT NULL
);
INSERT INTO kube_delegate_compaction VALUES (true, 1, 1);

CREATE TABLE kube_delegate_conformed (
    revision bigint PRIMARY KEY,
    schema bigint NOT NULL,
    checksum bigint NOT NULL,
    difference bytea
);

CREATE TABLE kube_delegate_conformed_resources (
    resource text PRIMARY KEY,
    schema bigint NOT NULL
);

CREATE TABLE kube_delegate_counts (
    resource text PRIMARY KEY,
    objects bigint NOT NULL,
    bytes bigint NOT NULL
);

CREATE TABLE kube_delegate_entries (
    term bigint,
    key text COLLATE "C",
    until bigint,
    PRIMARY KEY (term, key)
);
CREATE INDEX kube_delegate_entries_ended ON kube_delegate_entries (until) WHERE until IS NOT NULL;

CREATE TABLE kube_delegate_fields (
    resource text,
    api_version text,
    path text,
    complete_from bigint,
    PRIMARY KEY (resource, api_version, path)
);

-- `writer` is the low 32 bits of the transaction that last wrote the row, which is also the row's xmin.
-- A restore copies the one and not the other. `server` tells of a failover.
CREATE TABLE kube_delegate_head (
    is_only boolean PRIMARY KEY CHECK (is_only),
    format bigint NOT NULL,
    revision bigint NOT NULL,
    fields_version bigint NOT NULL,
    server text NOT NULL,
    writer bigint NOT NULL
);
INSERT INTO kube_delegate_head VALUES (true, 2, 1, 0, '', txid_current() % 4294967296);

-- One commit. The head's lock puts revisions in commit order. It is taken only when the whole request has
-- arrived, and the answer is tiny, so it is never held while waiting for a replica.
-- It gives NULL, and writes nothing, if the replica has to catch up first.
CREATE FUNCTION kube_delegate_append(
    known bigint, known_fields_version bigint, replica text,
    revisions bigint[], resources text[], keys text[], previous_revisions bigint[], sizes bigint[],
    previous_sizes bigint[], schemas bigint[], checksums bigint[], bases bigint[], bodies bytea[],
    terms bigint[], term_keys text[], term_ends bigint[],
    counted text[], added_objects bigint[], added_bytes bigint[],
    OUT old_head bigint, OUT written_at bigint
) LANGUAGE plpgsql AS $$
DECLARE
    shift bigint;
BEGIN
    PERFORM FROM kube_delegate_head FOR UPDATE;
    -- Only a statement that starts after the wait sees what the lock's last holder did.
    SELECT head.revision INTO old_head FROM kube_delegate_head AS head, kube_delegate_compaction
    WHERE format = 2 AND fields_version = known_fields_version AND writer = head.xmin::text::bigint
        AND known BETWEEN compacted AND head.revision;
    IF old_head > known THEN
        PERFORM FROM unnest(resources, keys) AS wanted (resource, key), LATERAL (
            SELECT FROM kube_delegate_changes
            WHERE resource = wanted.resource AND key = wanted.key AND -revision < -known
            ORDER BY -revision LIMIT 1
        ) AS later;
        IF FOUND THEN
            old_head := NULL;
        END IF;
    END IF;
    IF old_head IS NULL THEN
        RETURN;
    END IF;

    shift := greatest(old_head + 1 - revisions[1], 0);
    written_at := extract(epoch FROM clock_timestamp()) * 1000000;
    UPDATE kube_delegate_head
    SET revision = revisions[cardinality(revisions)] + shift, writer = txid_current() % 4294967296;
    IF revisions[1] > old_head + 1 THEN
        UPDATE kube_delegate_compaction SET compacted = revisions[1] - 1;
    END IF;

    INSERT INTO kube_delegate_changes
    SELECT revision + shift, resource, key, CASE WHEN previous > known THEN previous + shift ELSE previous END,
        written_at, size, previous_size, schema, checksum + shift, base, object
    FROM unnest(revisions, resources, keys, previous_revisions, sizes, previous_sizes, schemas, checksums, bases, bodies)
        AS given (revision, resource, key, previous, size, previous_size, schema, checksum, base, object);
    IF cardinality(terms) > 0 THEN
        INSERT INTO kube_delegate_entries
        SELECT term, key, until + shift FROM unnest(terms, term_keys, term_ends) AS given (term, key, until)
        ON CONFLICT (term, key) DO UPDATE SET until = excluded.until;
    END IF;
    INSERT INTO kube_delegate_counts AS count SELECT * FROM unnest(counted, added_objects, added_bytes)
    ON CONFLICT (resource) DO UPDATE SET objects = count.objects + excluded.objects, bytes = count.bytes + excluded.bytes;
    PERFORM pg_notify('kube_delegate', replica);
END
$$;
